// Debian's gemmlowp, as a library for test_acl_oracles.py. Matrices are dense and row-major.
#include <gemmlowp/public/gemmlowp.h>

#include <cstdint>
#include <tuple>

using namespace gemmlowp;

template <typename Scalar>
using Matrix = MatrixMap<Scalar, MapOrder::RowMajor>;
using Row = VectorMap<const int32_t, VectorShape::Row>;

struct Product {
  const uint8_t *a, *b;
  const int32_t *bias;
  int32_t m, n, k, a_offset, b_offset, multiplier, right_shift, result_offset, min_bound, max_bound;
};

template <typename Result, typename... Stages>
static void multiply(const Product &p, Result *c, Stages... stages) {
  GemmContext context;
  Matrix<Result> result(c, p.m, p.n);
  OutputStageBiasAddition<Row> bias{Row(p.bias, p.n)};
  GemmWithOutputPipeline<uint8_t, Result, DefaultL8R8BitDepthParams>(
      &context, Matrix<const uint8_t>(p.a, p.m, p.k), Matrix<const uint8_t>(p.b, p.k, p.n), &result,
      p.a_offset, p.b_offset, std::make_tuple(bias, stages...));
}

extern "C" void sums(const Product *p, int32_t *c) { multiply(*p, c); }

extern "C" void fixed_point(const Product *p, uint8_t *c) {
  OutputStageScaleInt32ByFixedPointAndExponent scale{p->multiplier, -p->right_shift,
                                                     p->result_offset};
  multiply(*p, c, scale, OutputStageClamp{p->min_bound, p->max_bound},
           OutputStageSaturatingCastToUint8());
}
