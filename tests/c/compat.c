/* A program written for EMLL. It is silent when all is well. The test writes records.h. */
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "Gemm.h"
#include "Layer.h"
#include "Quant.h"

#define EXPECT(condition) ((condition) || printf("%s:%d\n", __FILE__, __LINE__))
#define HOLDS(type, array, ...) \
  EXPECT(!memcmp(array, (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__})))

static void *records(void *unused) {
#include "records.h"
  return unused;
}

/* These are the first calls, so they race to create the context. */
static void records_on_threads(void) {
  pthread_t threads[4];
  for (int n = 0; n < 4; n++) EXPECT(!pthread_create(&threads[n], NULL, records, NULL));
  for (int n = 0; n < 4; n++) pthread_join(threads[n], NULL);
}

static void products(void) {
  float a[] = {1, 2, 3, 4, 5, 6}, b[] = {7, 8, 9, 10, 11, 12}, c[] = {1, 1, 1, 1};
  EXPECT(sgemm(0, 7, a, b, c, 2, 2, 3, 2, 0) == 0);
  HOLDS(float, c, 91, 118, 100, 130);
  c[0] = NAN;
  EXPECT(fc(a, b, (float[]){100, 200}, c, 2, 3, 2, 0, 1, -1) == 0);
  HOLDS(float, c, 150, 268, 222, 367);
  EXPECT(sgemm(0, 0, NULL, NULL, c, 2, 2, 0, 2, 1000) == 0);
  EXPECT(sgemm(0, 0, a, NULL, c, 0, 2, 3, 0, 1) == 1 && strstr(emll_last_error(), "b is NULL"));
  EXPECT(fc(a, b, NULL, c, -2, 3, 2, 0, 0, 1) == 1);
  HOLDS(float, c, 300, 536, 444, 734);

  int32_t s32[] = {1, 1};
  uint32_t u32[] = {1, 2};
  EXPECT(!s8s32gemm(1, 0, (int8_t[]){-128, 2, 3, 4}, (int8_t[]){-128, 1}, s32, 2, 1, 2, -2, 1));
  HOLDS(int32_t, s32, 16384, -382);
  EXPECT(!u8u32gemm(0, 0, (uint8_t[]){255}, (uint8_t[]){255, 0}, u32, 1, 2, 1, UINT32_MAX, 1));
  HOLDS(uint32_t, u32, 65024, UINT32_MAX - 1);
}

static void halves(int has_fp16) {
  float16_t a[] = {1, 2}, c[] = {10};
  EXPECT(hgemm(1, 0, a, a, c, 1, 1, 2, 0.5, 1) == (has_fp16 ? 0 : 2) && c[0] == 10);
  bias_float16_t(a, 0.5, NULL, 0, c, 2, 2, 1);
  HOLDS(float16_t, a, 21.5, 22.5);
}

static void biases_and_sums(void) {
  int32_t whole[] = {1, 2, 3, 4, 5, 6}, sum;
  bias_int32_t(whole, 7, (int32_t[]){10, 20, 30}, 2, (int32_t[]){100, 200}, -1, 3, 2);
  HOLDS(int32_t, whole, -72, -51, -30, -169, -148, -127);
  float32_t real[] = {1, 2};
  bias_float(real, 0.5f, (float[]){4, 8}, 0.25f, NULL, 9, 2, 1);
  HOLDS(float, real, 2.5f, 4.5f);

  uint8_t bytes[] = {1, 2, 3, 250, 251, 252};
  uint32_t sums[3];
  u8u32_sum(bytes, sums, 3, 2, 0);
  HOLDS(uint32_t, sums, 251, 253, 255);
  u8u32_sum(bytes, sums, 3, 2, 9);
  HOLDS(uint32_t, sums, 6, 753, 255);
  int64_t squares;
  s16_sumsquare((int16_t[]){-3, 4}, &sum, NULL, 2);
  s16_sumsquare((int16_t[]){-3, 4}, NULL, &squares, 2);
  EXPECT(sum == 1 && squares == 25);
}

static void in_place(void) {
  enum { SIZE = 2500 };
  static int32_t data[SIZE];
  static int16_t apart[SIZE];
  static float real[SIZE];
  for (int n = 0; n < SIZE; n++) data[n] = n * n - 99999, real[n] = (float)data[n] / 2;
  float scale = 1;
  requantize_symmetric_32to16(data, apart, &scale, SIZE, 1, -1);
  requantize_symmetric_32to16(data, (int16_t *)data, &scale, SIZE, 1, -1);
  EXPECT(!memcmp(data, apart, sizeof apart));
  for (int n = 0; n < SIZE; n++) data[n] = n * n - 99999;
  dequantize_symmetric_f32_s32(data, (float *)data, 0.5f, SIZE);
  EXPECT(!memcmp(data, real, sizeof real));
}

static void calls_that_write_nothing(void) {
  float scale = 3, real[] = {-1, 2};
  uint8_t zero_point = 4, out[] = {5, 6};
  quantize_asymmetric_f32_u8(real, out, &zero_point, &scale, 0, 1, -1);
  requantize_asymmetric_32to8(NULL, NULL, NULL, NULL, 0, 1, -1);
  quantize_asymmetric_f32_u8(NULL, out, &zero_point, &scale, 2, 1, -1);
  EXPECT(strstr(emll_last_error(), "an input is NULL"));
  quantize_asymmetric_f32_u8(real, out, NULL, &scale, 2, 1, -1);
  EXPECT(strstr(emll_last_error(), "zero point is NULL"));
  EXPECT(scale == 3 && zero_point == 4 && out[0] == 5 && out[1] == 6);
  quantize_asymmetric_f32_u8(real, out, &zero_point, &scale, 2, -INFINITY, INFINITY);
  EXPECT(zero_point == 85 && out[0] == 0 && out[1] == 255);
}

int main(int count, char **arguments) {
  records_on_threads();
  EXPECT(!*emll_last_error());
  products();
  halves(count > 1 && !strcmp(arguments[1], "fp16"));
  biases_and_sums();
  in_place();
  calls_that_write_nothing();
  return 0;
}
