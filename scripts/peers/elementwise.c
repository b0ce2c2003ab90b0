/* Times the element-wise functions of the EMLL C interface on 64 x 1024 elements. */
#include <stdint.h>
#include <stdlib.h>
#include "Quant.h"
#include "cycles.h"

enum { ROWS = 64, COLUMNS = 1024, SIZE = ROWS * COLUMNS };
static float real[SIZE];
static int32_t wide[SIZE], per_row[ROWS], per_column[COLUMNS];
static int16_t half[SIZE];
static uint8_t bytes[SIZE];

int main(void) {
  float scale = 1;
  uint8_t zero;
  for (int i = 0; i < SIZE; i++) wide[i] = rand() % 200000 - 100000, real[i] = wide[i] / 1000.0f;
  CYCLES_MEASURE(quantize_asymmetric_f32_u8(real, bytes, &zero, &scale, SIZE, 1, -1));
  CYCLES_MEASURE(quantize_symmetric_f32_s8(real, (int8_t *)bytes, &scale, SIZE, -100, 100));
  CYCLES_MEASURE(requantize_asymmetric_32to8(wide, bytes, &scale, &zero, SIZE, 1, -1));
  CYCLES_MEASURE(requantize_symmetric_32to16(wide, half, &scale, SIZE, -100000, 100000));
  CYCLES_MEASURE(dequantize_symmetric_f32_s32(wide, real, 0.5f, SIZE));
  CYCLES_MEASURE(bias_int32_t(wide, 1, per_column, 2, per_row, 3, COLUMNS, ROWS));
  CYCLES_MEASURE(u8u32_sum(bytes, (uint32_t *)per_column, COLUMNS, ROWS, 0));
  return 0;
}
