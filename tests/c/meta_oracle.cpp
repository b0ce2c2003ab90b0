// Runs one of gemmlowp's AArch64 meta kernels for each request on stdin. Results go to stdout.
#include <cstdint>
#include <cstdio>
#include <iostream> // gemmlowp uses it without including it
#include <vector>

// Requantize alone converts with fcvtns, after adding a half, and so rounds twice. This makes it
// truncate, as the other kernels and its ARMv7 twin do.
asm(".macro fcvtns to, from\n fcvtzs \\to, \\from\n.endm");

#include <gemmlowp/meta/legacy_single_thread_gemm.h>
#include <gemmlowp/meta/single_thread_transform.h>
#include <gemmlowp/meta/transform_kernels.h>

namespace meta = gemmlowp::meta;

enum Kind : int32_t { GEMM, QUANTIZE, DEQUANTIZE, REQUANTIZE, BIAS_ADD, CLAMP };
const float LOWEST = INT32_MIN;

struct Range {
  float min, max;
  float step(double steps) const { return (max - min) / steps; }
  float inverse(double steps) const { return max == min ? 0 : steps / (max - min); }
};

struct Request {
  Kind kind;
  int32_t rows, columns, depth;
  int32_t first, second; // a GEMM's offsets, or a clamp's limits
  Range input, bias, output;
};

template <typename T>
std::vector<T> receive(int count) {
  std::vector<T> values(count + 64); // the kernels read ahead
  if (fread(values.data(), sizeof(T), count, stdin) != size_t(count)) exit(1);
  return values;
}

template <typename In, typename Out, typename Kernel>
void transform(int count, const Kernel &kernel) {
  std::vector<In> input = receive<In>(count);
  std::vector<Out> output(count);
  using Params = meta::Transform1DParams<In, Out, Kernel>;
  meta::Transform1D<Params, 16>({input.data(), output.data(), nullptr, kernel});
  fwrite(output.data(), sizeof(Out), count, stdout);
}

void gemm(const Request &r) {
  alignas(64) static uint8_t scratch[2 << 20];
  auto b = receive<uint8_t>(r.columns * r.depth), a = receive<uint8_t>(r.rows * r.depth);
  std::vector<int32_t> c(r.rows * r.columns);
  meta::gemm_i32_strided(scratch, a.data(), b.data(), r.rows, r.columns, r.depth, r.first, r.second,
                         c.data(), r.columns);
  fwrite(c.data(), sizeof c[0], c.size(), stdout);
}

void bias_add(const Request &r) {
  auto bias = receive<uint8_t>(r.columns);
  transform<uint8_t, int32_t, meta::BiasAdd<uint8_t>>(
      r.rows * r.columns,
      {r.input.min, 0, r.input.step(255), r.bias.min, 0, r.bias.step(255), r.output.min, LOWEST,
       r.output.inverse(UINT32_MAX), r.columns, r.rows, bias.data()});
}

void serve(const Request &r) {
  int count = r.rows * r.columns;
  switch (r.kind) {
    case GEMM:
      return gemm(r);
    case BIAS_ADD:
      return bias_add(r);
    case QUANTIZE:
      return transform<float, uint8_t, meta::Quantize>(
          count, {r.output.min, 0.5f, r.output.inverse(255), count});
    case DEQUANTIZE:
      return transform<uint8_t, float, meta::Dequantize>(
          count, {r.input.min, 0, r.input.step(255), count});
    case REQUANTIZE:
      return transform<int32_t, uint8_t, meta::Requantize>(
          count, {r.input.min, LOWEST, r.input.step(UINT32_MAX), r.output.min, 0.5f,
                  r.output.inverse(255), count});
    case CLAMP:
      return transform<uint8_t, uint8_t, meta::MinMax<uint8_t>>(
          count, {uint8_t(r.first), uint8_t(r.second), count});
  }
}

int main() {
  for (Request request; fread(&request, sizeof request, 1, stdin);) serve(request);
}
