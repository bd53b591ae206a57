/* A LULA verifier for boot loaders. It needs no heap, operating system or C library.
 * LULA is not standardised, and this code has had no outside audit. MIT licence. */

#ifndef LULA_VERIFY_H
#define LULA_VERIFY_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum lula_set { LULA_Q40 = 1, LULA_I = 2 };

#define LULA_Q40_SIGNATURE_BYTES 5688
#define LULA_I_SIGNATURE_BYTES 5720

/* `weftls lula pubkey --c` prints one of these. */
struct lula_key {
    enum lula_set set;
    uint8_t bytes[32];
};

/* A run of bytes with any alignment. `data` may be null when `len` is 0. */
struct lula_bytes {
    const uint8_t *data;
    size_t len;
};

/* Your SHA-256. `hash` writes the digest of `count` parts, joined in order, and returns 0.
 * Any other result fails the verification. Calls never overlap, so one hardware engine is enough. */
struct lula_sha256 {
    int (*hash)(void *user, const struct lula_bytes *parts, size_t count, uint8_t digest[32]);
    void *user;
};

/* Your SHA-256 compression function. `compress` updates `state` with one block of any alignment, and
 * returns 0. With it, verifying takes about half as many compressions, because the state after a
 * block that starts nearly every hash is kept. To use it, make your lula_sha256 from
 * lula_hash_by_blocks and a pointer to one of these. */
struct lula_compression {
    int (*compress)(void *user, uint32_t state[8], const uint8_t block[64]);
    void *user;
};

int lula_hash_by_blocks(void *compression, const struct lula_bytes *parts, size_t count, uint8_t digest[32]);

/* Only LULA_VALID means that the signature is good. */
enum lula_result {
    LULA_VALID = 0,
    /* It is not this key's signature on this message and context. */
    LULA_INVALID,
    /* The signature does not have the set's length. */
    LULA_WRONG_LENGTH,
    /* The set is unknown, the context is over 255 bytes, or LULA-I got a context or a prehash. */
    LULA_UNSUPPORTED,
    /* Your SHA-256 reported a failure. */
    LULA_HASH_FAILED
};

/* Checks a signature from `weftls lula sign`. */
enum lula_result lula_verify(const struct lula_sha256 *sha256, const struct lula_key *key,
                             const uint8_t *message, size_t message_len,
                             const uint8_t *context, size_t context_len,
                             const uint8_t *signature, size_t signature_len);

/* Checks a signature from `weftls lula sign --prehash`, given the image's SHA-256. */
enum lula_result lula_verify_prehashed(const struct lula_sha256 *sha256, const struct lula_key *key,
                                       const uint8_t image_sha256[32],
                                       const uint8_t *context, size_t context_len,
                                       const uint8_t *signature, size_t signature_len);

#ifdef __cplusplus
}
#endif

#endif
