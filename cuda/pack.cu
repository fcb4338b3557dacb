// Writes the lists' residuals as fp16 or fp8 tiles (see tile.cuh), either from the rows themselves
// or from their codes. Each list is padded to a whole number of tiles. Four lanes share a row, and
// a block writes a quarter of a tile.
#include "common.cuh"
#include "tile.cuh"

// Finds each list's size and its radius, which is the length of its longest residual. The radius is
// at least SMALLEST_RADIUS, so that its reciprocal cannot overflow.
KERNEL measure_lists(const real* lengths, const i64* starts, i64 lists, int* sizes, real* radii) {
  const i64 list = warp_index();
  if (list >= lists) return;
  real radius = SMALLEST_RADIUS;
  for (i64 at = starts[list] + lane_id(); at < starts[list + 1]; at += 32) radius = max(radius, lengths[at]);
  radius = lane_max<1, 32>(radius);
  if (lane_id() == 0) sizes[list] = starts[list + 1] - starts[list], radii[list] = radius;
}

// `read(values, list, position, column)` gives 4 columns of a residual, divided by the radius.
template <class Read>
__device__ __forceinline__ void write_tiles(const i64* starts, const i64* tile_starts, int lists, int width,
                                            narrow* packed, float* biases, Read read) {
  const i64 padded = thread_index() / 4, tile = padded / TILE;
  if (tile >= tile_starts[lists]) return;
  const int list = owner(tile_starts, lists, tile);
  const i64 position = starts[list] + padded - tile_starts[list] * TILE;
  const bool present = position < starts[list + 1];
  float squares = 0;
#pragma unroll 4
  for (int column = lane_id() % 4 * 4; column < width; column += 16) {
    float values[4] = {};
    if (present) read(values, list, position, column);
#pragma unroll
    for (int i = 0; i < 4; i++) squares += values[i] * values[i], values[i] *= RESIDUAL_SCALE;
    store_four(packed + tile * TILE * width + place_of(padded % TILE, column), values);
  }
  squares = lane_sum<1, 4>(squares);
  if (lane_id() % 4 == 0) biases[padded] = present ? squares : INF;
}

KERNEL pack(const i64* starts, const i64* tile_starts, i64 lists, i64 d, i64 width, const real* radii,
            narrow* packed, float* biases, const real* x, i64 stride, const int* members, const real* centres) {
  write_tiles(starts, tile_starts, lists, width, packed, biases,
              [&](float (&values)[4], int list, i64 position, int column) {
    real row[4], centre[4];
    load_values(row, x + members[position] * stride, column, d);
    load_values(centre, centres + list * d, column, d);
    const real scale = 1 / radii[list];
#pragma unroll
    for (int i = 0; i < 4; i++) values[i] = (row[i] - centre[i]) * scale;
  });
}

KERNEL decode(const i64* starts, const i64* tile_starts, i64 lists, i64 d, i64 width, const real* radii,
              narrow* packed, float* biases, const u8* codes, const real* lengths, const float* codebook,
              const int2* places, i64 subspaces, i64 subspace_width) {
  write_tiles(starts, tile_starts, lists, width, packed, biases,
              [&](float (&values)[4], int list, i64 position, int column) {
    const float scale = lengths[position] / radii[list];
#pragma unroll
    for (int i = 0; i < 4; i++) {
      if (column + i >= d) break;
      const int2 place = places[column + i];  // the column's subspace, and its offset there
      const int word = place.x * 256 + codes[position * subspaces + place.x];
      values[i] = scale * codebook[word * (int)subspace_width + place.y];
    }
  });
}
