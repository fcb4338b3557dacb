// Residual lengths, and the means for k-means. Sums are taken in a fixed order, so every run gives
// the same results.
#include "common.cuh"

// Finds each position's list and the length of its residual, over the first d of the `stride`
// columns of `x`. Eight lanes share a row.
KERNEL residual_lengths(const real* x, i64 stride, const int* members, const real* centres, const i64* starts,
                        i64 lists, i64 positions, i64 d, int* labels, real* lengths) {
  const i64 position = min(thread_index() / 8, positions - 1);
  const int list = owner(starts, lists, position);
  double squares = 0;  // float32 squares of a tiny residual would vanish
#pragma unroll 4
  for (int column = threadIdx.x % 8 * 4; column < d; column += 32) {
    real row[4], centre[4];
    load_values(row, x + members[position] * stride, column, d);
    load_values(centre, centres + list * d, column, d);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const double gap = row[i] - centre[i];
      squares += gap * gap;
    }
  }
  squares = lane_sum<1, 8>(squares);
  if (thread_index() == position * 8) labels[position] = list, lengths[position] = sqrt(squares);
}

// One thread handles each column of each centre. `order` sorts the rows by their labels.
KERNEL label_means(const real* x, const int* rows, const int* labels, const i64* order, i64 count,
                   const real* centres, i64 centre_count, i64 d, real* means) {
  const i64 at = thread_index(), centre = at / d, column = at % d;
  if (centre >= centre_count) return;
  auto first_with = [&](int label) {
    i64 low = 0, high = count;
    while (low < high) {
      const i64 middle = (low + high) / 2;
      if (labels[order[middle]] < label) low = middle + 1; else high = middle;
    }
    return low;
  };
  const i64 first = first_with(centre), end = first_with(centre + 1);
  double sum = 0;
#pragma unroll 8
  for (i64 position = first; position < end; position++) sum += x[rows[order[position]] * d + column];
  means[at] = end > first ? sum / (end - first) : centres[at];
}

// One block handles each column, and one thread of the block each codeword.
KERNEL centre_codewords(const real* x, i64 n, i64 d, const u8* codes, i64 subspaces, i64 width, float* codebook) {
  const i64 column = blockIdx.x, subspace = ((column + 1) * subspaces - 1) / d;
  float sum = 0;
  int count = 0;
  for (i64 first = 0; first < n; first += 32) {
    const i64 row = first + lane_id();
    const int code = row < n ? codes[row * subspaces + subspace] : -1;
    const float value = row < n ? x[row * d + column] : 0;
    for (u32 left = __ballot_sync(WARP, code >> 5 == threadIdx.x >> 5); left; left &= left - 1) {
      const int lane = __ffs(left) - 1;
      const float theirs = __shfl_sync(WARP, value, lane);
      if (__shfl_sync(WARP, code, lane) == threadIdx.x) sum += theirs, count++;
    }
  }
  if (count) codebook[(subspace * 256 + threadIdx.x) * width + column - subspace * d / subspaces] = sum / count;
}
