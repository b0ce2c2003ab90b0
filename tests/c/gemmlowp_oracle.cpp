// Debian's gemmlowp, as a function for ctypes. The orders are those that TFLite uses it with.
#include <gemmlowp/public/gemmlowp.h>

namespace {
using gemmlowp::MapOrder;
using PerRow = gemmlowp::VectorMap<const int32_t, gemmlowp::VectorShape::Col>;

// TFLite's numbers. gemmlowp adds offsets where TFLite subtracts zero points.
struct Call {
  int32_t rows, depth, cols, lhs_zero_point, rhs_zero_point, dst_zero_point, dst_bytes;
};

template <typename Dst, typename... Stages>
void multiply(const Call &call, const uint8_t *lhs, const uint8_t *rhs, void *dst,
              Stages... stages) {
  gemmlowp::GemmContext context;
  gemmlowp::MatrixMap<const uint8_t, MapOrder::RowMajor> left(lhs, call.rows, call.depth);
  gemmlowp::MatrixMap<const uint8_t, MapOrder::ColMajor> right(rhs, call.depth, call.cols);
  gemmlowp::MatrixMap<Dst, MapOrder::ColMajor> result(static_cast<Dst *>(dst), call.rows,
                                                      call.cols);
  gemmlowp::GemmWithOutputPipeline<uint8_t, Dst, gemmlowp::DefaultL8R8BitDepthParams>(
      &context, left, right, &result, -call.lhs_zero_point, -call.rhs_zero_point,
      std::make_tuple(stages...));
}
} // namespace

extern "C" void gemmlowp_gemm(const Call *call, const uint8_t *lhs, const uint8_t *rhs,
                              const int32_t *bias, const int32_t *multipliers,
                              const int32_t *exponents, void *dst) {
  gemmlowp::OutputStageBiasAddition<PerRow> add{PerRow(bias, call->rows)};
  gemmlowp::OutputStageScaleInt32ByFixedPointAndExponentPC<gemmlowp::VectorShape::Col> scale{
      PerRow(multipliers, call->rows), PerRow(exponents, call->rows), call->dst_zero_point};
  if (call->dst_bytes == 4) return multiply<int32_t>(*call, lhs, rhs, dst, add);
  if (call->dst_bytes == 2)
    return multiply<int16_t>(*call, lhs, rhs, dst, add, scale,
                             gemmlowp::OutputStageSaturatingCastToInt16());
  multiply<uint8_t>(*call, lhs, rhs, dst, add, scale, gemmlowp::OutputStageSaturatingCastToUint8());
}
