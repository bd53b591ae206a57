/* Runs the cases that main.rs writes, and prints one digit for each: its `enum lula_result`.
 * It prints `x` if verifying by blocks disagrees, and `s` if that does not halve the compressions.
 * It is built for the host, and for a bare Cortex-M on QEMU's mps2-an385 board. */

#include "lula_verify.h"

/* SHA-256 as in FIPS 180-4, standing in for a chip's engine. */
struct engine {
    uint32_t state[8], w[64];
    size_t len;
    /* The call that reports a failure, counting down. */
    unsigned calls_to_failure;
    unsigned compressions;
};

static uint32_t round_constants[64], initial_state[8];

static uint32_t rotate(uint32_t x, unsigned by) { return x >> by | x << (32 - by); }

static void compress(struct engine *e) {
    uint32_t s[8], *w = e->w;
    e->compressions++;
    for (int i = 0; i < 8; i++) s[i] = e->state[i];
    for (int i = 0; i < 64; i++) {
        if (i >= 16) {
            w[i] = w[i - 16] + (rotate(w[i - 15], 7) ^ rotate(w[i - 15], 18) ^ w[i - 15] >> 3) + w[i - 7] +
                   (rotate(w[i - 2], 17) ^ rotate(w[i - 2], 19) ^ w[i - 2] >> 10);
        }
        uint32_t t1 = s[7] + (rotate(s[4], 6) ^ rotate(s[4], 11) ^ rotate(s[4], 25)) +
                      ((s[4] & s[5]) ^ (~s[4] & s[6])) + round_constants[i] + w[i];
        uint32_t t2 = (rotate(s[0], 2) ^ rotate(s[0], 13) ^ rotate(s[0], 22)) +
                      ((s[0] & s[1]) ^ (s[0] & s[2]) ^ (s[1] & s[2]));
        s[7] = s[6], s[6] = s[5], s[5] = s[4], s[4] = s[3] + t1;
        s[3] = s[2], s[2] = s[1], s[1] = s[0], s[0] = t1 + t2;
    }
    for (int i = 0; i < 8; i++) e->state[i] += s[i];
}

static void absorb(struct engine *e, uint8_t byte) {
    uint32_t *word = &e->w[e->len % 64 / 4];
    *word = *word << 8 | byte;
    if (++e->len % 64 == 0) compress(e);
}

static int hash(void *user, const struct lula_bytes *parts, size_t count, uint8_t digest[32]) {
    struct engine *e = user;
    e->len = 0;
    for (int i = 0; i < 8; i++) e->state[i] = initial_state[i];
    for (; count--; parts++) {
        for (size_t at = 0; at < parts->len; at++) absorb(e, parts->data[at]);
    }
    uint32_t bits = (uint32_t)e->len * 8;
    absorb(e, 0x80);
    while (e->len % 64 != 56) absorb(e, 0);
    for (int shift = 56; shift >= 0; shift -= 8) absorb(e, shift < 32 ? (uint8_t)(bits >> shift) : 0);
    for (int i = 0; i < 32; i++) digest[i] = (uint8_t)(e->state[i / 4] >> (24 - i % 4 * 8));
    return --e->calls_to_failure == 0;
}

static int compress_block(void *user, uint32_t state[8], const uint8_t block[64]) {
    struct engine *e = user;
    e->len = 0;
    for (int i = 0; i < 8; i++) e->state[i] = state[i];
    for (int i = 0; i < 64; i++) absorb(e, block[i]);
    for (int i = 0; i < 8; i++) state[i] = e->state[i];
    return --e->calls_to_failure == 0;
}

static const uint8_t *input;

static uint32_t next_number(void) {
    uint32_t number = 0;
    for (int i = 0; i < 4; i++) number = number << 8 | *input++;
    return number;
}

static struct lula_bytes next_bytes(void) {
    size_t len = next_number();
    input += len;
    return (struct lula_bytes){len ? input - len : NULL, len};
}

/* Every way in which a message can end within a block. */
static int pads_correctly(const struct lula_sha256 ways[2]) {
    for (size_t len = 0; len <= 130; len++) {
        const struct lula_bytes part = {(const uint8_t *)round_constants, len};
        uint8_t digests[2][32];
        for (int way = 0; way < 2; way++) ways[way].hash(ways[way].user, &part, 1, digests[way]);
        for (int i = 0; i < 32; i++) {
            if (digests[0][i] != digests[1][i]) return 0;
        }
    }
    return 1;
}

static void run(const uint8_t *cases, void (*print)(char)) {
    static struct engine engines[2];
    struct lula_compression compression = {compress_block, &engines[1]};
    const struct lula_sha256 ways[] = {{hash, &engines[0]}, {lula_hash_by_blocks, &compression}};
    input = cases;
    for (int i = 0; i < 8; i++) initial_state[i] = next_number();
    for (int i = 0; i < 64; i++) round_constants[i] = next_number();
    if (!pads_correctly(ways)) print('x');
    for (uint32_t left = next_number(); left > 0; left--) {
        struct lula_key key;
        key.set = (enum lula_set)next_number();
        uint32_t prehashed = next_number();
        engines[0].calls_to_failure = engines[1].calls_to_failure = next_number();
        for (int i = 0; i < 32; i++) key.bytes[i] = *input++;
        struct lula_bytes message = next_bytes(), context = next_bytes(), signature = next_bytes();
        enum lula_result results[2];
        for (int way = 0; way < 2; way++) {
            engines[way].compressions = 0;
            results[way] = prehashed ? lula_verify_prehashed(&ways[way], &key, message.data, context.data,
                                                             context.len, signature.data, signature.len)
                                     : lula_verify(&ways[way], &key, message.data, message.len, context.data,
                                                   context.len, signature.data, signature.len);
        }
        if (results[0] != results[1]) print('x');
        if (results[0] == LULA_VALID && 100 * engines[1].compressions > 52 * engines[0].compressions) print('s');
        print((char)('0' + results[0]));
    }
}

#if __STDC_HOSTED__

#include <stdio.h>

static void print(char digit) { putchar(digit); }

int main(void) {
    static uint8_t cases[32 << 20];
    if (fread(cases, 1, sizeof cases, stdin) == sizeof cases) return 1;
    run(cases, print);
    return 0;
}

#else

static void semihost(uint32_t operation, uintptr_t argument) {
    register uint32_t r0 __asm__("r0") = operation;
    register uintptr_t r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

enum { WRITE_CHARACTER = 0x03, EXIT = 0x18, FINISHED = 0x20026, CRASHED = 0x20023 };

static void print(char digit) { semihost(WRITE_CHARACTER, (uintptr_t)&digit); }

static void fault(void) { semihost(EXIT, CRASHED); }

void reset(void) {
    run((const uint8_t *)CASES_ADDRESS, print);
    semihost(EXIT, FINISHED);
}

/* The first stack pointer, then the handlers for reset, NMI and hard fault. */
__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))0x20010000, reset, fault, fault};

#endif
