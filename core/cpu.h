#pragma once

#include <string>
#include <string_view>
#include <vector>

// Settings of the CPU back end.
namespace tachy {

/// The CPUs that this process may use, by its affinity and its cgroup's quota. Ranks on one host, and the
/// runs of a sweep, have a share each.
int available_cpus();

/// Sets the most threads, itself included, that run an op of the calling thread; 0 restores the default,
/// available_cpus(). All calling threads draw on one pool, and each gets the workers that are free. Results
/// do not depend on the count.
void set_num_threads(int count);
int num_threads();

/// The instruction sets that both this build and this machine have, best first.
std::vector<std::string> instruction_sets();
/// The instruction set in use: the best, unless TACHY_SIMD in the environment or set_instruction_set() names
/// another.
std::string instruction_set();
/// Selects an instruction set for the whole process. Programs already compiled keep their kernels.
void set_instruction_set(std::string_view name);

namespace detail {

/// The version of OpenBLAS and the kernels that it chose.
std::string blas_description();
/// Whether the instruction set in use multiplies bfloat16 on this CPU, and does not emulate it.
bool has_bfloat16_dot();

}  // namespace detail
}  // namespace tachy
