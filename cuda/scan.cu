// Scores TILE queries against one inverted list on the tensor cores, a tile of rows at a time.
//
//                                     the list's residuals, in global memory
//                                   tile 0       tile 1       tile 2
//                                +------------+------------+------------+
//                          CHUNK |   slab 0   |   slab 2   |   slab 4   |
//                        columns +------------+------------+------------+
//                                |   slab 1   |   slab 3   |   slab 5   |
//                                +------------+------------+------------+
//          WIDTH columns           TILE rows
//        +---------------+       +------------+
//   TILE | warp 0: 16    |       |            |
//   que- | warp 1: 16    |  -->  |   scores   |
//   ries | ...           |       |            |
//        +---------------+       +------------+
//
// A slab is CHUNK columns of a tile. The slabs pass, in the order shown, through a ring of STAGES
// buffers in shared memory. Each warp holds the scores of its 16 queries against the TILE rows in
// registers, 64 in each lane.
//
// If the queries fit in shared memory, they stay there (RESIDENT). Otherwise the block writes them
// to its own part of `spill`, and they pass through the ring too. MODE says what is done with the
// scores: see wave.cuh.
//
// The error bound. With `lower`, every score is a lower bound on the true one. Let c be the list's
// centre, u = query - c, r = row - c, and R the greatest |r| in the list. Then
//
//     distance^2 = |u|^2 + |r|^2 - 2 u.r,
//
// and only u.r is computed in fp16. Rounding changes each u_i and r_i by at most 2^-11 of its size,
// and so each product by about 2^-10 of its size. By Cauchy-Schwarz, those errors add up to at most
// 2^-10 |u| |r|. A quarter more covers the rounding of the tensor cores' sums and the values that
// are flushed to zero, which gives s = FP16_SLACK = 1.25 * 2^-10. So distance^2 is wrong by at most
// 2 s |u| |r|, and the kernel subtracts at least that much:
//
//     s (|u|^2 + |r|^2)   if |u| <= R, because 2 |u| |r| <= |u|^2 + |r|^2;
//     2 s |u| R           otherwise, because |r| <= R. It then also subtracts FP32_SLACK |u|^2,
//                         which covers the rounding of |u|^2.
//
// For inner products, -query.row = -query.c - query.r. The second term is computed in fp16, and by
// the same argument it is wrong by at most s |query| R. FP32_SLACK covers the first term's error.
constexpr int THREADS = 256;
constexpr int QUEUE = 128;  // A warp collects this many candidates before it writes them out.

#include "common.cuh"
#include "tile.cuh"
#include "mma.cuh"
#include "ring.cuh"
#include "wave.cuh"
#include "query.cuh"

constexpr int CHUNKS = WIDTH / CHUNK, SLAB = CHUNK * TILE, STAGE = RESIDENT ? SLAB : 2 * SLAB;

static_assert(TILE == 16 * (THREADS / 32), "each warp scores 16 queries");
static_assert(16 * TILE == 64 * 32, "a warp's scores fill 64 registers in each lane");
static_assert(GROUPS == 4 * 16, "four lanes share a query, and each holds 16 of its minima");
static_assert(WIDTH % 32 == 0, "narrow_rows reads whole groups of 32 columns");
static_assert(WIDTH % CHUNK == 0, "a tile is a whole number of slabs");
static_assert(CHUNK % STEP == 0, "a slab is a whole number of matrix instructions");
static_assert(STAGES >= 2, "one stage fills while another is read");
static_assert(STAGES <= THREADS / 32, "on Hopper each stage is filled by a warp of its own");
static_assert(QUEUE % 32 == 0 && QUEUE > 32, "a queue has room for one more candidate from every lane");
static_assert(sizeof(ScaledQuery) == 32, "tiling.py allows for this much static shared memory");

__device__ __forceinline__ int column_of(int j) { return j / 2 * 8 + (lane_id() & 3) * 2 + j % 2; }
__device__ __forceinline__ float raw_at(const float (&acc)[64], int h, int j) {
  return acc[j / 2 * 4 + 2 * h + j % 2];
}

// raw_at for a j that is known only at run time. Indexing `acc` with a variable would move it out
// of the registers.
template <int BIT = 16>
__device__ __forceinline__ float pick(const float (&acc)[64], int h, int j, int from = 0) {
  if constexpr (BIT == 0) {
    return raw_at(acc, h, from);
  } else {
    const float low = pick<BIT / 2>(acc, h, j, from), high = pick<BIT / 2>(acc, h, j, from + BIT);
    return j & BIT ? high : low;
  }
}

template <int COUNT = 32>
__device__ __forceinline__ float least_raw(const float (&acc)[64], int h, int from = 0) {
  if constexpr (COUNT == 1) return raw_at(acc, h, from);
  else return fminf(least_raw<COUNT / 2>(acc, h, from), least_raw<COUNT / 2>(acc, h, from + COUNT / 2));
}

// A warp's candidates wait here and are written out together, so that the latencies of their
// atomics overlap.
struct Queue {
  // x is the raw value, and y is (query within the warp) << 28 | (row within the list).
  uint2* entries;
  int size;

  __device__ __forceinline__ void push(bool wanted, float raw, u32 place) {
    const u32 pushing = __ballot_sync(WARP, wanted);
    if (wanted) entries[size + __popc(pushing & lanes_below())] = {__float_as_uint(raw), place};
    size += __popc(pushing);
  }

  __device__ __forceinline__ void flush(const Wave& wave, const ScaledQuery* tile_queries, u32 first_position) {
    __syncwarp();
    u64 keys[QUEUE / 32];
    int slots[QUEUE / 32], queries[QUEUE / 32];
#pragma unroll
    for (int i = 0; i < QUEUE / 32; i++) {
      slots[i] = wave.capacity;
      if (i * 32 + lane_id() >= size) continue;
      const uint2 entry = entries[i * 32 + lane_id()];
      const ScaledQuery& scaled = tile_queries[entry.y >> 28];
      queries[i] = scaled.query;
      keys[i] = make_key(scaled.score(__uint_as_float(entry.x)), first_position + (entry.y & 0xfffffff));
      if (keys[i] < scaled.bound) slots[i] = atomicAdd(wave.counts + queries[i], 1);
    }
#pragma unroll
    for (int i = 0; i < QUEUE / 32; i++)
      if (slots[i] < wave.capacity) wave.buffers[queries[i] * wave.capacity + slots[i]] = keys[i];
    size = 0;
    __syncwarp();
  }
};

// Updates `nearest` with the least key among the four lanes that share the query h (0 or 1).
__device__ __forceinline__ void keep_nearest(const float (&acc)[64], int h, int first, u64& nearest) {
  const float least = least_raw(acc, h);
  if (!__any_sync(WARP, least < key_score(nearest))) return;
  int found = 0;
#pragma unroll
  for (int j = 31; j >= 0; j--) found = raw_at(acc, h, j) == least ? j : found;
  nearest = ~lane_max<1, 4>(~min(nearest, make_key(fminf(least, INF), first + column_of(found))));
}

// The 16 of a query's GROUPS minima that one lane holds (see MINIMA in wave.cuh).
struct Minima {
  float least[16];

  __device__ __forceinline__ Minima() { clear(); }

  __device__ __forceinline__ void clear() {
#pragma unroll
    for (int j = 0; j < 16; j++) least[j] = INF;
  }

  __device__ __forceinline__ void lower(const float (&acc)[64], int h) {
#pragma unroll
    for (int j = 0; j < 16; j++) least[j] = fminf(least[j], fminf(raw_at(acc, h, j), raw_at(acc, h, j + 16)));
  }

  __device__ __forceinline__ void store(const Wave& wave, const ScaledQuery& scaled) {
    if (uint4* const words = (uint4*)wave.claim_minima<4>(scaled.query)) {
      auto word = [&](int j) { return score_word(scaled.score(least[j])); };
#pragma unroll
      for (int j = 0; j < 16; j += 4) words[j + lane_id() % 4] = {word(j), word(j + 1), word(j + 2), word(j + 3)};
    }
    clear();
  }
};

// What a lane needs to know about a work item. The loads in `follow` depend on those in `look_up`,
// so the two are issued apart, while the previous item is being scanned.
struct Item {
  int number, list, query;
  int row, start, end, first_tile;
  real radius;
  u64 bound;

  __device__ __forceinline__ void look_up(const Wave& wave, int item) {
    number = item, list = wave.list_of(max(item, 0)), query = wave.query_at(max(item, 0), own_row());
  }

  __device__ __forceinline__ void follow(const Wave& wave, const real* radii, const i64* tile_starts) {
    row = wave.row_of(query), bound = MODE == FILTER ? wave.bounds[max(query, 0)] : NO_KEY;
    start = wave.starts[list], end = wave.starts[list + 1], first_tile = tile_starts[list], radius = radii[list];
  }
};

KERNEL __launch_bounds__(THREADS, BLOCKS_PER_SM)
scan(const Wave wave, const real* centres, const real* radii, const i64* tile_starts, const narrow* packed,
     const float4* biases, bool lower, narrow* spill) {
  extern __shared__ __align__(128) narrow stages[];
  // Each warp has its own copy of the biases, so the warps need not wait for each other.
  __shared__ float4 tile_biases[THREADS];
  __shared__ ScaledQuery tile_queries[TILE];
  __shared__ uint2 queues[THREADS / 32][QUEUE];
  __shared__ int next_item;
  const int lane = lane_id(), warp = uniform(threadIdx.x >> 5);
  narrow* const own_tile = RESIDENT ? stages + STAGES * STAGE : spill + (i64)blockIdx.x * TILE * WIDTH;
  const ScaledQuery* const warp_queries = tile_queries + warp * 16;
  const ScaledQuery* const mine[2] = {warp_queries + lane / 4, warp_queries + 8 + lane / 4};
  if (wave.first_item() < 0) return;
  Ring ring;
  Item item;
  item.look_up(wave, wave.first_item());
  item.follow(wave, radii, tile_starts);

  while (uniform(item.number) >= 0) {
    const u32 drawn = threadIdx.x == THREADS - 1 ? wave.draw() : 0;
    const int tiles = uniform((item.end - item.start + TILE - 1) / TILE);
    const u32 first_position = uniform(item.start), first_tile = uniform(item.first_tile);

    auto fetch = [&](int slab) {
      ring.fill(slab < tiles * CHUNKS, STAGE * sizeof(narrow), [&](int stage) {
        ring.copy(stages + stage * STAGE, packed + ((i64)first_tile * CHUNKS + slab) * SLAB, SLAB * sizeof(narrow));
        if (!RESIDENT) ring.copy(stages + stage * STAGE + SLAB, own_tile + slab % CHUNKS * SLAB, SLAB * sizeof(narrow));
      });
    };
    auto fetch_first = [&] {
#pragma unroll 1
      for (int slab = 0; slab < STAGES; slab++) fetch(slab);
    };
    auto four_biases = [&](int tile) { return tile < tiles ? __ldg(biases + (i64)(first_tile + tile) * 32 + lane) : float4{}; };

    if (RESIDENT) fetch_first();
    if (tiles > 0)
      load_query(wave, item.query, item.row, item.bound, centres + item.list * wave.d, item.radius, lower, own_tile, tile_queries);
    float4 coming = four_biases(0);
    if (threadIdx.x == THREADS - 1) next_item = wave.drawn_item(drawn);
    ring.publish();
    if (!RESIDENT) fetch_first();
    item.look_up(wave, next_item);

    Queue queue = {queues[warp], 0};
    u64 nearest[2] = {make_key(INF, 0), make_key(INF, 0)};
    Minima minima[2];
    for (int tile = 0, stretch_end = wave.stretch; tile < tiles; tile++) {
      const int first = tile * TILE;
      float acc[64];
      int stage = 0;
      // Unrolling lets the compiler keep the ring's state in uniform registers. A loop over more
      // chunks is not unrolled, to keep the code short.
#pragma unroll(CHUNKS <= 2 ? CHUNKS : 1)
      for (int chunk = 0; chunk < CHUNKS; chunk++) {
        const int previous = stage;
        stage = ring.acquire();
        const narrow* slab = stages + stage * STAGE;
        multiply<CHUNK>(acc, RESIDENT ? own_tile + chunk * SLAB : slab + SLAB, slab, warp, chunk > 0);
        await_products<1>(acc);
        if (chunk) ring.release(previous);
        if (chunk || tile) fetch(tile * CHUNKS + chunk + STAGES - 1);
      }
      __syncwarp();
      tile_biases[threadIdx.x] = coming;
      __syncwarp();
      coming = four_biases(tile + 1);
      await_products<0>(acc);
      ring.release(stage);

      // Padding rows have an infinite bias, so they lose every comparison.
      const float weights[2] = {mine[0]->weight, mine[1]->weight};
#pragma unroll
      for (int j = 0; j < 16; j++) {
        const float2 bias = ((const float2*)(tile_biases + 32 * warp))[4 * j + lane % 4];
#pragma unroll
        for (int i = 0; i < 4; i++) acc[4 * j + i] = fmaf(i % 2 ? bias.y : bias.x, weights[i / 2], acc[4 * j + i]);
      }
#pragma unroll
      for (int h = 0; h < 2; h++) {
        if (MODE == NEAREST) {
          keep_nearest(acc, h, first, nearest[h]);
        } else if (MODE == MINIMA) {
          minima[h].lower(acc, h);
          if (tile + 1 == min(stretch_end, tiles)) minima[h].store(wave, *mine[h]);
        } else {
          const float limit = mine[h]->limit;
          // Bit j is the sign of raw - limit. A funnel shift collects each bit in one instruction.
          u32 hits = 0;
#pragma unroll
          for (int j = 31; j >= 0; j--) hits = __funnelshift_l(__float_as_uint(raw_at(acc, h, j) - limit), hits, 1);
          for (; __any_sync(WARP, hits); hits &= hits - 1) {
            const int j = (__ffs(hits) - 1) & 31;
            queue.push(hits, pick(acc, h, j), (u32)(8 * h + lane / 4) << 28 | (first + column_of(j)));
            if (queue.size > QUEUE - 32) queue.flush(wave, warp_queries, first_position);
          }
        }
      }
      if (tile + 1 == stretch_end) stretch_end += wave.stretch;
    }

    item.follow(wave, radii, tile_starts);
    if (MODE == FILTER) {
      if (queue.size) queue.flush(wave, warp_queries, first_position);
    } else if (const ScaledQuery& scaled = tile_queries[own_row()]; MODE == NEAREST && tiles && lane % 4 < 2 && scaled.query >= 0) {
      const u64 key = lane % 2 ? nearest[1] : nearest[0];
      wave.buffers[scaled.query] = make_key(scaled.score(key_score(key)), first_position + (u32)key);
    }
    __syncthreads();
  }
}
