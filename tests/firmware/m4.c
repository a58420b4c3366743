/* Encodes the frames of frames.bin on QEMU's mps2-an386, a Cortex-M4, through semihosting.
 *
 * packets.bin gets, for each, the timer's ticks, the stack's bytes and the packet.
 */

#include "edgepacb.h"

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18, READING = 1, WRITING = 5, SUCCESS = 0x20026, FAILURE = 0x20023 };
enum { PAINTED_WORDS = 2048, PAINT = 0x5AA5C33C };

#define FPU_ACCESS (*(volatile uint32_t *)0xE000ED88)
#define TIMER ((volatile uint32_t *)0x40000000) /* its control, its value and its reload value */

static edgepacb_sample frame[EDGEPACB_SAMPLES];
static struct {
    uint32_t ticks, stack;
    uint8_t packet[EDGEPACB_PACKET_BYTES];
} result;

static int host(int call, const void *arguments)
{
    register int r0 __asm__("r0") = call;
    register const void *r1 __asm__("r1") = arguments;
    __asm__ volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static int on_file(int call, uintptr_t first, uintptr_t second, size_t length)
{
    return host(call, (uintptr_t[]){first, second, length});
}

static void measure(void)
{
    volatile uint32_t *top;
    __asm__ volatile("mov %0, sp" : "=r"(top));
    volatile uint32_t *word = top - PAINTED_WORDS;
    for (int i = 0; i < PAINTED_WORDS; i++)
        word[i] = PAINT;
    TIMER[1] = TIMER[2] = UINT32_MAX;
    TIMER[0] = 1;
    edgepacb_encode(frame, result.packet, sizeof result.packet);
    result.ticks = UINT32_MAX - TIMER[1];
    while (*word == PAINT)
        word++;
    result.stack = 4 * (top - word);
}

void reset(void)
{
    FPU_ACCESS |= 0xF << 20;
    int frames = on_file(OPEN, (uintptr_t) "frames.bin", READING, 10);
    int packets = on_file(OPEN, (uintptr_t) "packets.bin", WRITING, 11);
    while (on_file(READ, frames, (uintptr_t)frame, sizeof frame) == 0) {
        measure();
        on_file(WRITE, packets, (uintptr_t)&result, 8 + sizeof result.packet);
    }
    host(EXIT, (void *)SUCCESS);
}

static void fault(void)
{
    host(EXIT, (void *)FAILURE);
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20400000, reset, fault, fault};
