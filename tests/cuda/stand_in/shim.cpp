// Runs a grid on one host thread. Each of a block's threads is a coroutine.
//
// A warp runs as far as it can before the next one starts, and so does a lane, so that a missing
// barrier gives a wrong result.
#include <stdint.h>
#include <stdio.h>
#include <ucontext.h>

#include <deque>

#include "shim.h"

Coordinate threadIdx, blockIdx, blockDim;

namespace {

constexpr unsigned WARP = 32, MAX_THREADS = 1024, STACK = 1 << 17;
enum State { AT_WARP, AT_BLOCK, DONE };
struct Range { uintptr_t start, end; };

struct Copy { void* to; const void* from; unsigned group; };

struct Thread {
  ucontext_t context;
  State state;
  unsigned exchanges, votes, groups;
  std::deque<Copy> copies;
  char stack[STACK];
} threads[MAX_THREADS];

ucontext_t scheduler;
bool in_coroutines;
void (*entry)(const void*);
const void* arguments;
const Range *allocations, *allocations_end, *last_hit;
char offers[2][WARP][32], fault[200];
alignas(16) char shared[1 << 16];
unsigned shared_size;
int votes[3];

void fail(const char* problem) {
  if (*fault) return;
  snprintf(fault, sizeof fault, "%s in thread %u of block %u", problem, threadIdx.x, blockIdx.x);
}

void wait(State state) {
  if (!in_coroutines) return fail("a barrier that the first thread never met");
  threads[threadIdx.x].state = state;
  swapcontext(&threads[threadIdx.x].context, &scheduler);
}

void begin() {
  entry(arguments);
  wait(DONE);
}

void prepare(unsigned number) {
  Thread& thread = threads[number];
  getcontext(&thread.context);
  thread.context.uc_stack = {thread.stack, 0, STACK};
  thread.exchanges = thread.votes = thread.groups = 0;
  thread.copies.clear();
  makecontext(&thread.context, begin, 0);
}

State resume(unsigned number) {
  threadIdx.x = number;
  swapcontext(&scheduler, &threads[number].context);
  return threads[number].state;
}

// Until its lanes have ended, or wait for the block. `skipped` lanes have already had their turn.
State run_warp(unsigned first, unsigned skipped) {
  do {
    for (unsigned lane = skipped; lane < WARP; ++lane)
      if (resume(first + lane) != threads[first].state) fail("a warp that diverges at a barrier");
    skipped = 0;
  } while (threads[first].state == AT_WARP && !*fault);
  return threads[first].state;
}

void run_block() {
  memset(shared, 0xff, shared_size);
  votes[0] = 0;
  in_coroutines = true;
  prepare(0);
  if (resume(0) == DONE) {  // Threads that never wait are much faster as plain calls.
    in_coroutines = false;
    for (threadIdx.x = 1; threadIdx.x < blockDim.x; ++threadIdx.x) entry(arguments);
    return;
  }
  for (unsigned number = 1; number < blockDim.x; ++number) prepare(number);
  for (unsigned skipped = 1; !*fault; skipped = 0) {
    const State state = run_warp(0, skipped);
    for (unsigned first = WARP; first < blockDim.x && !*fault; first += WARP)
      if (run_warp(first, 0) != state) fail("a block that diverges at a barrier");
    if (state == DONE) return;
  }
}

float narrow_to_float(unsigned pair, unsigned half, bool bfloat) {
  const unsigned short bits = pair >> 16 * half;
  const unsigned widened = unsigned(bits) << 16;
  float value;
  memcpy(&value, &widened, sizeof value);
  return bfloat ? value : half_to_float(bits);
}

}  // namespace

// Gives words for what went wrong, or an empty text. `ranges` are all live allocations.
extern "C" const char* launch(void (*kernel)(const void*), const void* words, unsigned blocks,
                              unsigned threads_per_block, unsigned shared_bytes,
                              const Range* ranges, size_t count) {
  entry = kernel, arguments = words, *fault = 0;
  allocations = last_hit = ranges, allocations_end = ranges + count;
  blockDim.x = threads_per_block, shared_size = shared_bytes;
  if (shared_bytes) memset(shared, 0, sizeof shared);
  for (blockIdx.x = 0; blockIdx.x < blocks && !*fault; ++blockIdx.x) run_block();
  for (size_t i = shared_bytes; shared_bytes && i < sizeof shared; ++i)
    if (shared[i]) fail("a write past the shared memory of the launch");
  return fault;
}

void __syncthreads() { wait(AT_BLOCK); }

// Three tallies take turns, so that one can be cleared while another is still being read.
int __syncthreads_or(int condition) {
  const unsigned turn = threads[threadIdx.x].votes++;
  votes[turn % 3] |= condition;
  votes[(turn + 1) % 3] = 0;
  wait(AT_BLOCK);
  return votes[turn % 3];
}

char* shared_memory() { return shared; }

void copy_chunk(void* to, const void* from, bool exists) {
  Thread& thread = threads[threadIdx.x];
  if (uintptr_t(to) % 16) fail("a misaligned copy");
  memset(to, 0xff, 16);
  const bool is_read = exists && is_accessible(from, 16, 16);
  thread.copies.push_back({to, is_read ? from : nullptr, thread.groups});
}

void commit_copies() { ++threads[threadIdx.x].groups; }

void complete_copies(unsigned pending) {
  auto& copies = threads[threadIdx.x].copies;
  const unsigned groups = threads[threadIdx.x].groups;
  for (; !copies.empty() && copies.front().group + pending < groups; copies.pop_front()) {
    const Copy& copy = copies.front();
    copy.from ? memcpy(copy.to, copy.from, 16) : memset(copy.to, 0, 16);
  }
}

// Two sets of slots take turns, since a lane goes on to its next offer before the others have read.
const char* exchange(const void* offered, size_t size) {
  auto& slots = offers[threads[threadIdx.x].exchanges++ % 2];
  memcpy(slots[threadIdx.x % WARP], offered, size);
  wait(AT_WARP);
  return slots[0];
}

bool is_accessible(const void* address, size_t size, size_t alignment) {
  const uintptr_t start = uintptr_t(address);
  if (start % alignment) return fail("a misaligned access"), false;
  if (start < last_hit->start || start >= last_hit->end) {
    const Range *low = allocations, *high = allocations_end;
    while (high - low > 1) {
      const Range* middle = low + (high - low) / 2;
      (middle->start <= start ? low : high) = middle;
    }
    last_hit = low;
  }
  if (start >= last_hit->start && start + size <= last_hit->end) return true;
  return fail("an access outside all allocations"), false;
}

float half_to_float(unsigned short bits) {
  const int exponent = bits >> 10 & 31, fraction = bits & 1023;
  const float size = exponent == 31 ? (fraction ? NAN : INFINITY)
                     : exponent     ? ldexpf(1024 + fraction, exponent - 25)
                                    : ldexpf(fraction, -24);
  return bits >> 15 ? -size : size;
}

unsigned short half_bits(double value) {
  const unsigned sign = signbit(value) ? 0x8000 : 0;
  if (!(fabs(value) < 65520)) return isnan(value) ? 0x7fff : sign | 0x7c00;
  const int exponent = fabs(value) < 0x1p-14 ? -14 : ilogb(value);
  return sign | (((exponent + 14) << 10) + unsigned(nearbyint(ldexp(fabs(value), 10 - exponent))));
}

// mma.m16n8k16, by the PTX manual's tables of which lane holds which element.
void multiply_fragments(float* c, const unsigned* a, const unsigned* b, bool bfloat) {
  const unsigned own[6] = {a[0], a[1], a[2], a[3], b[0], b[1]}, lane = threadIdx.x % WARP;
  const auto lanes = (const unsigned(*)[8])exchange(own, sizeof own);
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = lane / 4 + 8 * (i / 2), column = lane % 4 * 2 + i % 2;
    for (unsigned k = 0; k < 16; ++k) {
      const unsigned left = lanes[row % 8 * 4 + k % 8 / 2][row / 8 + 2 * (k / 8)];
      const unsigned right = lanes[column * 4 + k % 8 / 2][4 + k / 8];
      c[i] += narrow_to_float(left, k % 2, bfloat) * narrow_to_float(right, k % 2, bfloat);
    }
  }
}
