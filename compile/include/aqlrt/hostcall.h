// The device's side of HIP's printf, for HIP and C. The layouts are those of ROCclr's `HostcallBuffer` and
// `MessageHandler`, and each atomic has the order and scope that it has in AMD's `__ockl_hostcall_internal`.
#pragma once
#pragma clang system_header
#include "base.h"

typedef __AQLRT_GLOBAL unsigned long __aqlrt_word;

typedef __AQLRT_GLOBAL struct {
    unsigned long next, lanes;
    unsigned service, is_pending;
} __aqlrt_packet;

typedef __AQLRT_GLOBAL struct {
    unsigned long kind, value;
    __aqlrt_word *mailbox;
    unsigned event;
} __aqlrt_signal;

// A packet is known by a ticket: its index, and above that a count of its uses, which keeps the stacks consistent.
typedef __AQLRT_GLOBAL struct {
    __aqlrt_packet *packets;
    __aqlrt_word *payloads;
    __aqlrt_signal *doorbell;
    unsigned long free_stack, ready_stack, index_mask;
} __aqlrt_exchange;

// There is a packet for each wave that the GPU can hold, so the stack is never empty.
__AQLRT_INLINE unsigned long __aqlrt_take_packet(__aqlrt_exchange *exchange) {
    unsigned long top = __atomic_load_n(&exchange->free_stack, __ATOMIC_ACQUIRE);
    for (;;) {
        unsigned long next = __atomic_load_n(&exchange->packets[top & exchange->index_mask].next, __ATOMIC_RELAXED);
        if (__atomic_compare_exchange_n(&exchange->free_stack, &top, next, 0, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED))
            return top;
        __builtin_amdgcn_s_sleep(1);
    }
}

__AQLRT_INLINE void __aqlrt_push_packet(__aqlrt_word *stack, __aqlrt_packet *packet, unsigned long ticket) {
    unsigned long top = __atomic_load_n(stack, __ATOMIC_RELAXED);
    for (;;) {
        packet->next = top;
        if (__atomic_compare_exchange_n(stack, &top, ticket, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
            return;
        __builtin_amdgcn_s_sleep(1);
    }
}

__AQLRT_INLINE void __aqlrt_ring(__aqlrt_signal *doorbell) {
    __atomic_fetch_add(&doorbell->value, 1, __ATOMIC_RELEASE);
    if (doorbell->mailbox) {
        unsigned event = doorbell->event;
        __atomic_store_n(doorbell->mailbox, event, __ATOMIC_RELEASE);
        // The message is an interrupt, whose payload has 23 bits on some GPUs. Events have far fewer.
        __builtin_amdgcn_s_sendmsg(1, __builtin_amdgcn_readfirstlane(event) & 0x7fffff);
    }
}

// Gives the host's printf service eight words from each active lane, and returns its answer to this one.
static inline __AQLRT_DEVICE __attribute__((noinline, cold)) unsigned long __aqlrt_ask_host(const unsigned long *words) {
    __aqlrt_exchange *exchange = (__aqlrt_exchange *)__AQLRT_HIDDEN(unsigned long, 80);
    unsigned lane = __aqlrt_lane();
    int is_leader = lane == (unsigned)__builtin_amdgcn_readfirstlane(lane);
    unsigned long taken = is_leader ? __aqlrt_take_packet(exchange) : 0;
    unsigned long ticket = (unsigned)__builtin_amdgcn_readfirstlane((unsigned)taken) |
                           (unsigned long)__builtin_amdgcn_readfirstlane((unsigned)(taken >> 32)) << 32;
    unsigned long index = ticket & exchange->index_mask, lanes = __aqlrt_ballot(1);
    __aqlrt_packet *packet = exchange->packets + index;
    __aqlrt_word *slot = exchange->payloads + (index * 64 + lane) * 8;

    for (int word = 0; word < 8; word++)
        slot[word] = words[word];
    __builtin_amdgcn_wave_barrier();
    if (is_leader) {
        packet->lanes = lanes;
        packet->service = 2;
        packet->is_pending = 1;
        __aqlrt_push_packet(&exchange->ready_stack, packet, ticket);
        __aqlrt_ring(exchange->doorbell);
    }
    // Every lane stays in the loop, so that none reads its answer early.
    while (__builtin_amdgcn_readfirstlane(is_leader ? __atomic_load_n(&packet->is_pending, __ATOMIC_ACQUIRE) & 1 : 1))
        __builtin_amdgcn_s_sleep(1);
    unsigned long answer = *(volatile __aqlrt_word *)slot;
    __builtin_amdgcn_wave_barrier();
    if (is_leader) {
        // A ticket of 0 would end the stack.
        unsigned long step = exchange->index_mask + 1;
        __aqlrt_push_packet(&exchange->free_stack, packet, ticket + step == 0 ? step : ticket + step);
    }
    return answer;
}

// A message goes seven words at a time, after a descriptor: bit 0 begins it, bit 1 ends it, bits 5 to 7 count the
// words, and the host numbers it in the rest.
typedef struct {
    unsigned long words[8];
    unsigned long count;
} __aqlrt_message;

__AQLRT_INLINE unsigned long __aqlrt_send(__aqlrt_message *message, int is_last) {
    message->words[0] = (message->words[0] & ~0xe0ul) | message->count << 5 | (is_last ? 2 : 0);
    message->count = 0;
    return message->words[0] = __aqlrt_ask_host(message->words);
}

__AQLRT_INLINE void __aqlrt_append(__aqlrt_message *message, unsigned long word) {
    if (message->count == 7)
        __aqlrt_send(message, 0);
    message->words[++message->count] = word;
}

// The last word is known by its zero byte. A flag would be plainer, but LLVM 18 to 22 lose one that lanes set in
// different rounds of the inner loop.
__AQLRT_INLINE void __aqlrt_append_text(__aqlrt_message *message, const char *text) {
    unsigned long word;
    do {
        word = 0;
#pragma nounroll
        for (int byte = 0; byte < 8 && *text; byte++)
            word |= (unsigned long)(unsigned char)*text++ << 8 * byte;
        __aqlrt_append(message, word);
    } while (word >> 56);
}

// Each of `values` is an integer, an address or the bits of a double. Those that `format` calls strings go as text.
static inline __AQLRT_DEVICE __attribute__((noinline, cold)) int
__aqlrt_print(int is_error, const char *format, const unsigned long *values, int count) {
    __aqlrt_message message = {{1, (unsigned long)is_error}, 1};
    __aqlrt_append_text(&message, format);
    for (int next = 0, is_in_specifier = 0; *format && next < count; format++) {
        char letter = *format | 32;
        if (*format == '%') {
            is_in_specifier = !is_in_specifier;
        } else if (is_in_specifier) {
            int is_length = letter == 'h' || letter == 'l' || letter == 'j' || letter == 'z' || letter == 't';
            is_in_specifier = letter < 'a' || letter > 'z' || is_length;
            if (*format == 's') {
                const char *text = (const char *)values[next++];
                __aqlrt_append_text(&message, text ? text : "(null)");
            } else if (*format == '*' || !is_in_specifier) {
                __aqlrt_append(&message, values[next++]);
            }
        }
    }
    return (int)__aqlrt_send(&message, 1);
}

__AQLRT_INLINE __attribute__((noreturn)) void
__aqlrt_fail(const char *condition, const char *file, unsigned line, const char *function) {
    unsigned long values[] = {(unsigned long)file, line, (unsigned long)function, (unsigned long)condition};
    __aqlrt_print(1, "%s:%u: %s: Device-side assertion `%s' failed.\n", values, 4);
    __builtin_trap();
}
