// Scores TILE queries against one list of a panel on the tensor cores, a tile of rows at a time.
//
// MODE says what becomes of the scores: NEAREST keeps the best, DENSE stores them all, and FILTER
// appends those that beat the query's bound. Tiles arrive in CHUNK columns through a ring of STAGES.
// The queries are RESIDENT in shared memory where they fit, and otherwise travel through the ring
// as well, from the block's own piece of `spill`.
enum { NEAREST, DENSE, FILTER };
constexpr int THREADS = 256, QUEUE = 128;

#include "common.cuh"
#include "tile.cuh"
#include "mma.cuh"
#include "ring.cuh"
#include "wave.cuh"
#include "visitor.cuh"

constexpr int SLAB = CHUNK * TILE, STAGE = RESIDENT ? SLAB : 2 * SLAB;
constexpr int BIAS_SLOTS = STAGES + 1;  // biases are read after their stage is released

__device__ __forceinline__ int column_of(int j) { return j / 2 * 8 + (lane_id() & 3) * 2 + j % 2; }
__device__ __forceinline__ float raw_at(const float (&acc)[64], int h, int j) {
  return acc[j / 2 * 4 + 2 * h + j % 2];
}

// raw_at for a j known only at run time. Indexing would move the accumulators out of registers.
template <int BIT = 16>
__device__ __forceinline__ float pick(const float (&acc)[64], int h, int j, int from = 0) {
  if constexpr (BIT == 0) {
    return raw_at(acc, h, from);
  } else {
    const float low = pick<BIT / 2>(acc, h, j, from), high = pick<BIT / 2>(acc, h, j, from + BIT);
    return j & BIT ? high : low;
  }
}

// A warp's survivors wait here, so that the atomics that place them overlap.
struct Queue {
  uint2* entries;  // raw value; row << 28 | column
  int size;

  __device__ __forceinline__ void push(bool wanted, float raw, u32 place) {
    const u32 pushing = __ballot_sync(WARP, wanted);
    if (wanted) entries[size + __popc(pushing & lanes_below())] = {__float_as_uint(raw), place};
    size += __popc(pushing);
  }

  __device__ __forceinline__ void flush(const Wave& wave, const Visitor* visitors, u32 first_position) {
    __syncwarp();
    u64 keys[QUEUE / 32];
    int slots[QUEUE / 32], queries[QUEUE / 32];
#pragma unroll
    for (int i = 0; i < QUEUE / 32; i++) {
      slots[i] = wave.capacity;
      if (i * 32 + lane_id() >= size) continue;
      const uint2 entry = entries[i * 32 + lane_id()];
      const Visitor& visitor = visitors[entry.y >> 28];
      queries[i] = visitor.query;
      keys[i] = make_key(visitor.score(__uint_as_float(entry.x)), first_position + (entry.y & 0xfffffff));
      if (keys[i] < visitor.bound) slots[i] = atomicAdd(wave.counts + queries[i], 1);
    }
#pragma unroll
    for (int i = 0; i < QUEUE / 32; i++)
      if (slots[i] < wave.capacity) wave.buffers[queries[i] * wave.capacity + slots[i]] = keys[i];
    size = 0;
    __syncwarp();
  }
};

KERNEL __launch_bounds__(THREADS, BLOCKS_PER_SM)
scan(const Wave wave, const real* centres, const real* radii, const i64* tile_starts, const narrow* panel,
     const float* biases, i64 panel_width, bool lower, narrow* spill) {
  extern __shared__ __align__(128) narrow stages[];
  __shared__ __align__(16) float tile_biases[BIAS_SLOTS][TILE];
  __shared__ Visitor visitors[TILE];
  __shared__ uint2 queues[THREADS / 32][QUEUE];
  const int width = panel_width, chunks = width / CHUNK, lane = lane_id(), warp = uniform_warp();
  narrow* const own_tile = RESIDENT ? stages + STAGES * STAGE : spill + (i64)blockIdx.x * TILE * width;
  const Visitor* const warp_visitors = visitors + warp * 16;
  Ring ring;

  for_each_item(wave, [&](i64 item) {
    const int list = wave.list_of(item), span = __shfl_sync(WARP, wave.span(list), 0);
    if (span <= 0) return;
    const u32 first_position = wave.starts[list] + wave.skip;
    const u32 first_tile = __shfl_sync(WARP, (u32)(tile_starts[list] + wave.skip / TILE), 0);

    u32 next_tile = 0, next_chunk = 0;
    auto fetch = [&] {
      ring.fill(next_tile * TILE < span, [&](int stage) {
        const i64 tile = first_tile + next_tile;
        ring.copy(stages + stage * STAGE, panel + (tile * chunks + next_chunk) * SLAB, SLAB * sizeof(narrow));
        if (!RESIDENT) ring.copy(stages + stage * STAGE + SLAB, own_tile + next_chunk * SLAB, SLAB * sizeof(narrow));
        if (next_chunk == chunks - 1) ring.copy(tile_biases[next_tile % BIAS_SLOTS], biases + tile * TILE, TILE * 4);
      });
      if (++next_chunk == chunks) next_chunk = 0, next_tile++;
    };
    auto fetch_first = [&] {
#pragma unroll 1
      for (int i = 0; i < STAGES; i++) fetch();
    };
    if (RESIDENT) fetch_first();
    admit_visitors(wave, item, centres + list * wave.d, radii[list], width, lower, own_tile, visitors);
    ring.publish();
    if (!RESIDENT) fetch_first();

    const Visitor* const mine[2] = {warp_visitors + lane / 4, warp_visitors + 8 + lane / 4};
    Queue queue = {queues[warp], 0};
    float best[2] = {INF, INF};
    int best_column[2] = {};
    for (int first = 0; first < span; first += TILE) {
      float acc[64];
      int stage = 0;
#pragma unroll 1
      for (int chunk = 0; chunk < chunks; chunk++) {
        const int previous = stage;
        stage = ring.acquire();
        const narrow* slab = stages + stage * STAGE;
        multiply<CHUNK>(acc, RESIDENT ? own_tile + chunk * SLAB : slab + SLAB, slab, chunk > 0);
        await_products<1>(acc);
        if (chunk) ring.release(previous);
        if (chunk || first) fetch();
      }
      await_products<0>(acc);
      ring.release(stage);

      // Padding rows have an infinite bias, so they lose every comparison.
      const float weights[2] = {mine[0]->weight, mine[1]->weight};
#pragma unroll
      for (int j = 0; j < 16; j++) {
        const float2 bias = *(const float2*)(tile_biases[(u32)first / TILE % BIAS_SLOTS] + column_of(2 * j));
#pragma unroll
        for (int i = 0; i < 4; i++) acc[4 * j + i] = fmaf(i % 2 ? bias.y : bias.x, weights[i / 2], acc[4 * j + i]);
      }
#pragma unroll
      for (int h = 0; h < 2; h++) {
        if (MODE == NEAREST) {
#pragma unroll
          for (int j = 0; j < 32; j++)
            if (raw_at(acc, h, j) < best[h]) best[h] = raw_at(acc, h, j), best_column[h] = first + column_of(j);
        } else if (MODE == DENSE) {
          const Visitor visitor = *mine[h];
#pragma unroll
          for (int j = 0; j < 32; j += 2) {
            const int column = first + column_of(j);
            if (visitor.query >= 0 && column < span)
              *(ulonglong2*)(wave.buffers + visitor.query * wave.capacity + column) = {
                  make_key(visitor.score(raw_at(acc, h, j)), first_position + column),
                  make_key(visitor.score(raw_at(acc, h, j + 1)), first_position + column + 1)};
          }
        } else {
          const float limit = mine[h]->limit;
          u32 hits = 0;  // the sign bits of raw - limit, one instruction each
#pragma unroll
          for (int j = 31; j >= 0; j--) hits = __funnelshift_l(__float_as_uint(raw_at(acc, h, j) - limit), hits, 1);
          for (; __any_sync(WARP, hits); hits &= hits - 1) {
            const int j = (__ffs(hits) - 1) & 31;
            queue.push(hits, pick(acc, h, j), (u32)(8 * h + lane / 4) << 28 | (first + column_of(j)));
            if (queue.size > QUEUE - 32) queue.flush(wave, warp_visitors, first_position);
          }
        }
      }
    }

    if (MODE == FILTER) return queue.flush(wave, warp_visitors, first_position);
#pragma unroll
    for (int h = 0; h < 2; h++) {
      const int query = mine[h]->query;
      const u64 nearest = ~lane_max<1, 4>(~make_key(best[h], best_column[h]));
      if (query < 0 || lane % 4) continue;
      wave.counts[query] = MODE == DENSE ? span : 1;
      if (MODE == NEAREST)
        wave.buffers[query * wave.capacity] = make_key(mine[h]->score(key_score(nearest)), first_position + (u32)nearest);
    }
  });
}
