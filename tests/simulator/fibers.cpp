#include "fibers.h"

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>

#include "sanitizer.h"

// Pushes the registers that a callee must keep, stores the stack pointer in `*from`, and pops them from `to`.
extern "C" void tachy_switch_stacks(void** from, void* to);

#if defined(__x86_64__)
// A new stack holds six registers, the address to return to, and a null return address for that function.
constexpr size_t kFrameWords = 8, kReturnWord = 6;
asm(R"(
  .pushsection .text
  .p2align 4
  .globl tachy_switch_stacks
  .hidden tachy_switch_stacks
  .type tachy_switch_stacks, @function
tachy_switch_stacks:
  .irp name, rbp, rbx, r12, r13, r14, r15
  pushq %\name
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp name, r15, r14, r13, r12, rbx, rbp
  popq %\name
  .endr
  ret
  .size tachy_switch_stacks, . - tachy_switch_stacks
  .popsection
)");
#elif defined(__aarch64__)
// A new stack holds x29, the address to return to, x19 to x28 and d8 to d15.
constexpr size_t kFrameWords = 20, kReturnWord = 1;
asm(R"(
  .pushsection .text
  .macro tachy_kept_registers move
  \move x29, x30, [sp, 0]
  \move x19, x20, [sp, 16]
  \move x21, x22, [sp, 32]
  \move x23, x24, [sp, 48]
  \move x25, x26, [sp, 64]
  \move x27, x28, [sp, 80]
  \move d8, d9, [sp, 96]
  \move d10, d11, [sp, 112]
  \move d12, d13, [sp, 128]
  \move d14, d15, [sp, 144]
  .endm
  .p2align 4
  .globl tachy_switch_stacks
  .hidden tachy_switch_stacks
  .type tachy_switch_stacks, %function
tachy_switch_stacks:
  sub sp, sp, 160
  tachy_kept_registers stp
  mov x2, sp
  str x2, [x0]
  mov sp, x1
  tachy_kept_registers ldp
  add sp, sp, 160
  ret
  .size tachy_switch_stacks, . - tachy_switch_stacks
  .popsection
)");
#else
#error "The simulator's fibers need x86-64 or AArch64."
#endif

namespace tachy::simulator {
namespace {

// A sanitizer's report is printed from this stack too. Only the pages that are touched cost memory.
constexpr size_t kStackBytes = 256 << 10;
constexpr size_t kGuardBytes = 64 << 10;  // A whole number of pages of any size in use.

// The two ends of the switch in progress.
Fiber* leaving = nullptr;
Fiber* arriving = nullptr;

}  // namespace

Fiber::Fiber(void (*entry)()) : entry_(entry), bytes_(kStackBytes) {
  mapping_ = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (mapping_ == MAP_FAILED || mprotect(mapping_, kGuardBytes, PROT_NONE) != 0) {
    std::perror("simulator: no memory for a thread's stack");
    std::abort();
  }
  char* bottom = static_cast<char*>(mapping_) + kGuardBytes;
  bottom_ = bottom;
  // Stacks whose tops were all a multiple of the page size apart would compete for the same cache sets.
  static size_t made = 0;
  const size_t stagger = made++ % 251 * 192;
  void** frame = reinterpret_cast<void**>(bottom + kStackBytes - stagger) - kFrameWords;
  frame[kReturnWord] = reinterpret_cast<void*>(&Fiber::start);
  stack_pointer_ = frame;
}

Fiber::~Fiber() {
  if (mapping_ == nullptr) return;
  unpoison(bottom_, bytes_);
  munmap(mapping_, kGuardBytes + kStackBytes);
}

void Fiber::switch_to(Fiber& next) {
  leaving = this;
  arriving = &next;
  start_switch(&fake_stack_, next.bottom_, next.bytes_);
  tachy_switch_stacks(&stack_pointer_, next.stack_pointer_);
  arrive();
}

void Fiber::start() {
  arriving->arrive();
  arriving->entry_();
  std::abort();
}

// This is also how the bounds of a host thread's stack become known.
void Fiber::arrive() { finish_switch(fake_stack_, &leaving->bottom_, &leaving->bytes_); }

}  // namespace tachy::simulator
