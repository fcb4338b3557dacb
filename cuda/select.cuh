// Selection and sorting of 64-bit keys by one warp.

// Binary search in [low, high] for a threshold that admits `wanted` items. `admitted(word)` is a
// lane's count of the items at or under `word`. If no word admits exactly `wanted`, returns the
// smallest that admits more. `total` receives the number admitted.
template <class Count>
__device__ __forceinline__ u32 bisect(u32 low, u32 high, int wanted, int& total, Count admitted) {
  while (true) {
    const u32 middle = low + (high - low) / 2;
    total = __reduce_add_sync(WARP, admitted(middle));
    if (total == wanted || low == high) return middle;
    if (total > wanted) high = middle; else low = middle + 1;
  }
}

// `bisect` on `count` words that are held in registers, PER_LANE in each lane.
template <int PER_LANE, class Read>
__device__ __forceinline__ u32 cut_in_registers(int count, int keep, int& total, Read read) {
  u32 words[PER_LANE], least = ~0u, most = 0;
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) {
    const bool present = i * 32 + lane_id() < count;
    words[i] = present ? read(i * 32 + lane_id()) : ~0u;
    least = min(least, words[i]), most = max(most, present ? words[i] : 0);
  }
  return bisect(__reduce_min_sync(WARP, least), __reduce_max_sync(WARP, most), keep, total, [&](u32 word) {
    int admitted = 0;
#pragma unroll
    for (int i = 0; i < PER_LANE; i++) admitted += words[i] <= word;
    return admitted;
  });
}

// Returns a threshold such that `keep` of the words read(0) to read(count - 1) are at or under it.
// With ties there may be more, and `total` receives their number.
template <class Read>
__device__ __forceinline__ u32 cut_words(int count, int keep, int& total, Read read) {
  if (count <= 64) return cut_in_registers<2>(count, keep, total, read);
  if (count <= 128) return cut_in_registers<4>(count, keep, total, read);
  if (count <= 256) return cut_in_registers<8>(count, keep, total, read);
  if (count <= 512) return cut_in_registers<16>(count, keep, total, read);
  if (count <= 1024) return cut_in_registers<32>(count, keep, total, read);
  return bisect(0, ~0u, keep, total, [&](u32 word) {
    int admitted = 0;
    for (int i = lane_id(); i < count; i += 32) admitted += read(i) <= word;
    return admitted;
  });
}

// Copies the `keep` smallest of `count` distinct keys to `kept`, which may be `keys` itself.
// Returns the largest key that it kept.
__device__ __forceinline__ u64 keep_smallest(const u64* keys, int count, int keep, u64* kept) {
  auto count_up_to = [&](u64 cut) {
    int admitted = 0;
    for (int i = lane_id(); i < count; i += 32) admitted += keys[i] <= cut;
    return admitted;
  };
  int total;
  const u64 top = (u64)cut_words(count, keep, total, [&](int i) -> u32 { return keys[i] >> 32; }) << 32;
  const u64 cut = top | (total == keep ? ~0u : bisect(0, ~0u, keep, total, [&](u32 tag) { return count_up_to(top | tag); }));

  u64 largest = 0;
  for (int first = 0, done = 0; first < count; first += 128) {
    u64 held[4];
#pragma unroll
    for (int i = 0; i < 4; i++) held[i] = first + i * 32 + lane_id() < count ? keys[first + i * 32 + lane_id()] : NO_KEY;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const u32 chosen = __ballot_sync(WARP, held[i] <= cut);
      if (held[i] <= cut) kept[done + __popc(chosen & lanes_below())] = held[i], largest = max(largest, held[i]);
      done += __popc(chosen);
    }
  }
  __syncwarp();
  return lane_max<1, 32>(largest);
}

// A bitonic sort of 32 * PER_LANE keys, padded with NO_KEY. Each lane holds consecutive keys. Most
// comparisons are between keys that lie close together, and those then need no shuffle.
template <int PER_LANE>
__device__ __forceinline__ void sort_in_registers(u64* keys, int count) {
  const int first = lane_id() * PER_LANE;
  u64 held[PER_LANE];
#pragma unroll
  for (int i = 0; i < PER_LANE; i++) held[i] = i * 32 + lane_id() < count ? keys[i * 32 + lane_id()] : NO_KEY;
#pragma unroll
  for (int run = 1; run < 32 * PER_LANE; run *= 2) {
#pragma unroll
    for (int gap = run; gap; gap /= 2) {
      const int flip = gap == run ? 2 * run - 1 : gap;
      u64 other[PER_LANE];
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) {
        other[i] = held[(i ^ flip) % PER_LANE];
        if (gap >= PER_LANE) other[i] = __shfl_xor_sync(WARP, other[i], flip / PER_LANE);
      }
#pragma unroll
      for (int i = 0; i < PER_LANE; i++) {
        if (gap >= PER_LANE) held[i] = (other[i] < held[i]) == !(first & gap) ? other[i] : held[i];
        else if (!(i & gap) && other[i] < held[i]) held[i ^ flip] = held[i], held[i] = other[i];
      }
    }
  }
  __syncwarp();
#pragma unroll
  for (int i = 0; i < PER_LANE; i++)
    if (first + i < count) keys[first + i] = held[i];
  __syncwarp();
}

// Sorts any number of keys. Every comparison of this bitonic sort puts the smaller key first, so
// comparisons with keys beyond `count` can be skipped and no padding is needed.
__device__ __forceinline__ void sort_keys(u64* keys, int count) {
  __syncwarp();
  if (count <= 32) return sort_in_registers<1>(keys, count);
  if (count <= 64) return sort_in_registers<2>(keys, count);
  if (count <= 128) return sort_in_registers<4>(keys, count);
  if (count <= 256) return sort_in_registers<8>(keys, count);
  for (int run = 1; run < count; run *= 2) {
    for (int gap = run; gap; gap /= 2) {
      for (int pair = lane_id();; pair += 32) {
        const int low = pair + (pair & -gap), high = low ^ (gap == run ? 2 * run - 1 : gap);
        if (low >= count) break;
        if (high >= count) continue;
        const u64 first = keys[low], second = keys[high];
        if (first > second) keys[low] = second, keys[high] = first;
      }
      __syncwarp();
    }
  }
}

// sorted_smallest returns the `keep` smallest of `count` distinct keys, in order. If at most STAGED
// keys are kept, it sorts them in `spare`, which is the warp's own shared memory.
constexpr int STAGED = 512;
__device__ __forceinline__ const u64* sorted_smallest(u64* keys, int count, int keep, u64* spare) {
  u64* const kept = min(count, keep) > STAGED ? keys : spare;
  const bool selects = count > max(keep, 64);  // Fewer keys are quicker to sort than to select from.
  if (selects) keep_smallest(keys, count, keep, kept);
  else for (int i = lane_id(); i < count; i += 32) kept[i] = keys[i];
  return sort_keys(kept, selects ? keep : count), kept;
}
