// The passes over the input that come before the search. One warp handles each row.
#include "common.cuh"

// Converts to double. A plain cast would flush subnormal values to zero, and this does not.
__device__ __forceinline__ double widen(float value) {
  double wide;
  asm("cvt.f64.f32 %0, %1;" : "=d"(wide) : "f"(value));
  return wide;
}
__device__ __forceinline__ double widen(double value) { return value; }

// Finds each row's largest magnitude and its hash: a sum of scrambled (value, column) pairs.
KERNEL survey(const real* x, i64 n, i64 d, double* peaks, u64* hashes) {
  const i64 row = warp_index();
  if (row >= n) return;
  constexpr u64 INFINITE = 0x7ff0000000000000;
  u64 peak = 0, hash = 0;
#pragma unroll 4
  for (int column = lane_id(); column < d; column += 32) {
    const u64 bits = __double_as_longlong(widen(x[row * d + column])), magnitude = bits << 1 >> 1;
    peak = max(peak, magnitude);
    u64 mixed = (magnitude ? bits ^ bits >> 32 : 0) + (column + 1) * 0x9e3779b97f4a7c15;
    mixed *= 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 29) * 0x94d049bb133111eb;
    hash += mixed ^ mixed >> 32;
  }
  peak = lane_max<1, 32>(peak), hash = lane_sum<1, 32>(hash);
  if (lane_id() == 0) peaks[row] = __longlong_as_double(min(peak, INFINITE)), hashes[row] = hash;
}

template <class Out>
__device__ __forceinline__ void write_unit_row(const real* row, int d, Out* out) {
  // The row is first divided by its largest magnitude, so that no square overflows or vanishes.
  double peak = 0x1p-1000, squares = 0;
#pragma unroll 4
  for (int column = lane_id(); column < d; column += 32) peak = max(peak, abs(widen(row[column])));
  const double scale = 1 / lane_max<1, 32>(peak);
#pragma unroll 4
  for (int column = lane_id(); column < d; column += 32) {
    const double value = widen(row[column]) * scale;
    squares += value * value;
  }
  squares = lane_sum<1, 32>(squares);
  const double inverse_length = squares > 0 ? 1 / sqrt(squares) : 0;
#pragma unroll 4
  for (int column = lane_id(); column < d; column += 32) out[column] = widen(row[column]) * scale * inverse_length;
}

KERNEL normalize(const real* x, i64 n, i64 d, void* out, i64 out_width, bool out_is_double) {
  const i64 row = warp_index();
  if (row >= n) return;
  if (out_is_double) write_unit_row(x + row * d, d, (double*)out + row * out_width);
  else write_unit_row(x + row * d, d, (float*)out + row * out_width);
}
