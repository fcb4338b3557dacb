// A ring of STAGES shared-memory buffers, through which a block streams its tiles. Every thread
// makes the same calls: it `fill`s the next stage, `acquire`s the oldest one, and `release`s that
// stage when it has read it.

struct Turn {
  int stage = 0, lap = 0;
  __device__ __forceinline__ void advance() { if (++stage == STAGES) stage = 0, lap ^= 1; }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// On Hopper the bulk copy engine moves the data. Each stage has its own barriers, so the warps need
// not run in step: one warpgroup can multiply while the other filters its scores.
struct Ring {
  u32 full, empty;  // the addresses of STAGES barriers each
  Turn filling, reading;
  const int warp = uniform(threadIdx.x >> 5);

  __device__ __forceinline__ Ring() {
    __shared__ u64 barriers[2][STAGES];
    full = shared_address(barriers[0]), empty = shared_address(barriers[1]);
    if (threadIdx.x < 2 * STAGES)
      asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(full + 8 * threadIdx.x),
                   "r"(threadIdx.x < STAGES ? 1 : THREADS / 32) : "memory");
    publish();
  }

  // The copy engine and wgmma read through the async proxy, so they see ordinary stores only after
  // a proxy fence.
  static __device__ __forceinline__ void publish() {
    if (RESIDENT) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    else asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
  }

  static __device__ __forceinline__ void wait(u32 barrier, int lap) {
    asm volatile("{.reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1;"
                 "@!done bra again;}" ::"r"(barrier), "r"(lap) : "memory");
  }

  __device__ __forceinline__ void copy(void* to, const void* from, int bytes) const {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 ::"r"(shared_address(to)), "l"(from), "r"(bytes), "r"(full + 8 * filling.stage) : "memory");
  }

  // A different warp fills each stage, so that no one warp falls far behind the others.
  template <class Copies>
  __device__ __forceinline__ void fill(bool wanted, int bytes, Copies copies) {
    if (!wanted) return;
    if (warp == filling.stage) {
      wait(empty + 8 * filling.stage, filling.lap ^ 1);
      if (lane_id() == 0) {
        asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(full + 8 * filling.stage), "r"(bytes) : "memory");
        copies(filling.stage);
      }
      __syncwarp();
    }
    filling.advance();
  }

  __device__ __forceinline__ int acquire() {
    const int stage = reading.stage;
    wait(full + 8 * stage, reading.lap);
    return reading.advance(), stage;
  }

  __device__ __forceinline__ void release(int stage) const {
    __syncwarp();
    if (lane_id() == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(empty + 8 * stage) : "memory");
  }
};

#else

// On other GPUs, all the threads copy. The barrier in `acquire` proves that every thread has read
// the previous stage, so `release` has nothing to do.
struct Ring {
  Turn filling, reading;

  static __device__ __forceinline__ void publish() { __syncthreads(); }

  __device__ __forceinline__ void copy(void* to, const void* from, int bytes) const {
#pragma unroll
    for (int first = 0; first < bytes; first += 16 * THREADS)
      if (const int at = first + 16 * threadIdx.x; at < bytes)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                     ::"r"(shared_address(to) + at), "l"((const char*)from + at) : "memory");
  }

  template <class Copies>
  __device__ __forceinline__ void fill(bool wanted, int, Copies copies) {
    if (wanted) copies(filling.stage), filling.advance();
    asm volatile("cp.async.commit_group;" ::: "memory");
  }

  __device__ __forceinline__ int acquire() {
    asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
    __syncthreads();
    const int stage = reading.stage;
    return reading.advance(), stage;
  }

  __device__ __forceinline__ void release(int) const {}
};

#endif
