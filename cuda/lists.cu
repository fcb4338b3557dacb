// Per-list statistics. Sums run in a fixed order, so they are the same in every run.
#include "common.cuh"

// Each position's list and the length of its residual. Eight lanes share a row.
KERNEL residual_lengths(const real* x, const int* members, const real* centres, const i64* starts,
                        i64 lists, i64 positions, i64 d, int* labels, real* lengths) {
  const i64 position = min(thread_index() / 8, positions - 1);
  const int list = owner(starts, lists, position);
  double squares = 0;  // float32 squares of a tiny residual would vanish
#pragma unroll 4
  for (int column = threadIdx.x % 8 * 4; column < d; column += 32) {
    real row[4], centre[4];
    load_values(row, x + members[position] * d, column, d);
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

// One thread a column of a list.
KERNEL list_means(const real* x, const int* members, const real* centres, const i64* starts, i64 lists,
                  i64 d, real* means) {
  const i64 at = thread_index(), list = at / d, column = at % d;
  if (list >= lists) return;
  const i64 first = starts[list], end = starts[list + 1];
  double sum = 0;
#pragma unroll 8
  for (i64 position = first; position < end; position++) sum += x[members[position] * d + column];
  means[at] = end > first ? sum / (end - first) : centres[at];
}
