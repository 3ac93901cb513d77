#pragma once

#include <tachy/kernels/common/recurrence.h>
#include <tachy/kernels/cpu/simd/simd.h>

// The gates of one step of an LSTM or a GRU, and their gradients.
namespace tachy::cpu {

/// Some hidden units of some sequences of a batch.
struct CellBlock {
  int64_t row;
  int64_t rows;
  int64_t unit;
  int64_t units;
};

struct CellKernels {
  /// These two find the recurrent products in the place of the gates.
  void (*lstm)(const kernels::CellStep&, const CellBlock&);
  void (*gru)(const kernels::CellStep&, const CellBlock&);
  void (*lstm_grad)(const kernels::CellGradStep&, const CellBlock&);
  void (*gru_grad)(const kernels::CellGradStep&, const CellBlock&);
};

const CellKernels& cell_kernels();

}  // namespace tachy::cpu
