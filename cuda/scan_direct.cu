// Scores TILE queries against one list by subtracting the original vectors, in their own precision.
// Each thread scores 8 queries against 4 rows. `mode` says what is done with the scores: see
// wave.cuh.
//
// If the items are too few to fill the GPU, `sharing` blocks take each item, and each of them scans
// its own part of the list. Every item then has its blocks from the start, so no block draws a
// second item.
#include "common.cuh"
#include "faint.cuh"
#include "wave.cuh"

constexpr int ROWS = 64, DEPTH = 16;
static_assert(ROWS == GROUPS, "each of the rows that are scored together lowers one minimum");

// Stores four columns of a vector transposed, so that the product loop reads along the rows.
template <int N>
__device__ __forceinline__ void put(real (&tile)[DEPTH][N], int row, const real (&values)[4]) {
#pragma unroll
  for (int i = 0; i < 4; i++) tile[threadIdx.x % 4 * 4 + i][row] = values[i];
}

KERNEL __launch_bounds__(256, 2)
scan_direct(const Wave wave, const real* base, const int* members, i64 mode, i64 sharing) {
  __shared__ __align__(16) real left[DEPTH][TILE + 4], right[DEPTH][ROWS + 4];
  __shared__ int next_item;
  const int d = wave.d, loaded_row = threadIdx.x / 4, loaded_column = threadIdx.x % 4 * 4;
  const int first_query = threadIdx.x / 16 * 8, first_row = threadIdx.x % 16 * 4;
  auto vector = [&](int query) { return wave.queries + wave.row_of(query) * wave.stride; };

  for (int item = wave.item(blockIdx.x / sharing); item >= 0; item = next_item) {
    const int list = wave.list_of(item), span = wave.starts[list + 1] - wave.starts[list];
    const i64 first_position = wave.starts[list];
    const real *upper = vector(wave.query_at(item, loaded_row)), *lower = vector(wave.query_at(item, loaded_row + 64));
    const int stretch = wave.stretch * TILE;
    u32 minima[32];
    for (int first = blockIdx.x % sharing * ROWS; first < span; first += sharing * ROWS) {
      const real* member = base + (i64)members[first_position + min(first + loaded_row, span - 1)] * d;
      real sums[8][4] = {};
      for (int column = 0; column < d; column += DEPTH) {
        real loaded[3][4];
        load_values(loaded[0], upper, column + loaded_column, d);
        load_values(loaded[1], lower, column + loaded_column, d);
        load_values(loaded[2], member, column + loaded_column, d);
        __syncthreads();
        put(left, loaded_row, loaded[0]);
        put(left, loaded_row + 64, loaded[1]);
        put(right, loaded_row, loaded[2]);
        __syncthreads();
#pragma unroll 4
        for (int k = 0; k < DEPTH; k++)
#pragma unroll
          for (int i = 0; i < 32; i++) {
            const real a = left[k][first_query + i / 4], b = right[k][first_row + i % 4];
            sums[i / 4][i % 4] += INNER ? a * b : (a - b) * (a - b);
          }
      }
      // The sums are copied to memory, so that the loops below can index them without being
      // unrolled. Unrolling would compile their long body 32 times.
      real totals[32];
#pragma unroll
      for (int i = 0; i < 32; i++) totals[i] = sums[i / 4][i % 4];
#pragma unroll 1
      for (int i = 0; i < 8; i++) {
        const int query = wave.query_at(item, first_query + i);
        const u64 bound = mode == FILTER ? wave.bounds[max(query, 0)] : 0;
        u64 nearest = NO_KEY;
#pragma unroll 1
        for (int j = 0; j < 4; j++) {
          const int column = first + first_row + j;
          u64 key = NO_KEY;
          if (query >= 0 && column < span) {
            const real total = totals[4 * i + j];
            float score = INNER ? -total : sqrt(total);
            if (!INNER && total < FAINT)
              score = faint_score<1>(vector(query), base + (i64)members[first_position + column] * d, d, false);
            key = make_key(score, first_position + column);
          }
          nearest = min(nearest, key);
          if (mode == MINIMA) minima[4 * i + j] = min((u32)(key >> 32), first % stretch ? minima[4 * i + j] : score_word(INF));
          if (key >= bound) continue;
          if (const int slot = atomicAdd(wave.counts + query, 1); slot < wave.capacity) wave.buffers[query * wave.capacity + slot] = key;
        }
        if (mode == NEAREST) {
          nearest = ~lane_max<1, 16>(~nearest);
          if (query >= 0 && first_row == 0) atomicMin(wave.buffers + query, nearest);
        } else if (mode == MINIMA && (first + ROWS >= span || (first + ROWS) % stretch == 0)) {
          if (u32* const words = wave.claim_minima<16>(query))
            for (int j = 0; j < 4; j++) words[first_row + j] = minima[4 * i + j];
        }
      }
    }
    __syncthreads();
    if (threadIdx.x == 0) next_item = wave.drawn_item(wave.draw());
    __syncthreads();
  }
}
