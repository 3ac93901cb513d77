#include <cblas.h>
#include <fmt/core.h>
#include <semaphore.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <limits>

#include <tachy/core/cpu.h>
#include <tachy/core/detail/backend.h>
#include <tachy/kernels/cpu/blas.h>

namespace tachy {
namespace cpu {
namespace {

/// OpenBLAS has scratch memory for as many callers at once as the threads that it was built for. Each call
/// holds a permit, and further callers wait. A build without threads reports no limit, and has room for 50.
class BlasPermit {
 public:
  BlasPermit() {
    while (sem_wait(permits()) != 0) continue;  // a signal interrupted it
  }
  ~BlasPermit() { sem_post(permits()); }
  BlasPermit(const BlasPermit&) = delete;
  BlasPermit& operator=(const BlasPermit&) = delete;

 private:
  // Not std::counting_semaphore, which can miss a wake-up in GCC 12's library.
  static sem_t* permits() {
    static sem_t semaphore;
    [[maybe_unused]] static const int initialised = sem_init(&semaphore, 0, max_callers());
    return &semaphore;
  }

  static unsigned max_callers() {
    constexpr char kKey[] = "MAX_THREADS=";
    const char* found = std::strstr(openblas_get_config(), kKey);
    return found == nullptr ? 50 : std::max(std::strtoul(found + std::strlen(kKey), nullptr, 10), 1UL);
  }
};

struct Order {
  CBLAS_TRANSPOSE transpose;
  blasint leading;
};

template <class T>
Order order_of(const Matrix<T>& x, int64_t rows, int64_t columns) {
  const auto leading = [](int64_t stride, int64_t size) {
    return static_cast<blasint>(std::max({stride, size, int64_t{1}}));
  };
  if (x.column_stride == 1 && (rows <= 1 || x.row_stride >= columns))
    return {CblasNoTrans, leading(x.row_stride, columns)};
  return {CblasTrans, leading(x.column_stride, rows)};
}

template <class T, class Gemm>
void multiply(const Product<T>& p, Gemm gemm) {
  // OpenBLAS's own threads would compete with the pool's, and make the bits depend on their count.
  if (openblas_get_num_threads() != 1) openblas_set_num_threads(1);
  if (p.k == 0) {
    for (int64_t row = 0; row < p.m && !p.accumulates; ++row) std::fill_n(p.c + row * p.c_stride, p.n, 0);
    return;
  }
  const Order a = order_of(p.a, p.m, p.k);
  const Order b = order_of(p.b, p.k, p.n);
  const BlasPermit permit;
  gemm(CblasRowMajor, a.transpose, b.transpose, p.m, p.n, p.k, 1, p.a.data, a.leading, p.b.data, b.leading,
       p.accumulates ? 1 : 0, p.c, p.c_stride);
}

}  // namespace

bool blas_can_read(const Matrix<float>& x, int64_t rows, int64_t columns) {
  if (std::max(x.row_stride, x.column_stride) > std::numeric_limits<blasint>::max()) return false;
  return (x.column_stride == 1 && (rows <= 1 || x.row_stride >= columns)) ||
         (x.row_stride == 1 && (columns <= 1 || x.column_stride >= rows));
}

void blas_multiply(const Product<float>& product) { multiply(product, cblas_sgemm); }
void blas_multiply(const Product<double>& product) { multiply(product, cblas_dgemm); }

}  // namespace cpu

std::string detail::blas_description() {
  const std::string config = openblas_get_config();
  const size_t after_version = config.find(' ', config.find(' ') + 1);
  return fmt::format("{} ({})", config.substr(0, after_version), openblas_get_corename());
}

}  // namespace tachy
