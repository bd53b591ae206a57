/* LULA verification in freestanding C99. The one-letter names are those of the specification in
 * docs/spec/lula.md. Every input is public, so nothing here has to take constant time. */

#include "lula_verify.h"

#include <stdbool.h>

enum { BLOCK = 64, N = 16, COUNTER = 4, LAYERS = 5, MAX_CHAINS = 32 };
enum { FORS_TREES = 17, FORS_HEIGHT = 9, ZERO_BITS = 9, ROUTE_BITS = 41 };
enum { ROUTE_START = FORS_TREES * FORS_HEIGHT + ZERO_BITS };

enum hash_type { CHAIN = 0, LEAF = 1, NODE = 2, FORS_NODE = 3, FORS_KEY = 4, DIGEST = 7 };

/* Where the fields are in `B || u8 j || u64 t || u8 type || u32 p || u32 x || u32 y`. */
enum { AT_J = 64, AT_T = 65, AT_TYPE = 73, AT_P = 74, AT_X = 78, AT_Y = 82, PREFIX = 86 };

struct layer {
    uint8_t height, digit_bits, chains;
    uint16_t digit_sum;
};

struct set {
    uint8_t label[8];
    uint16_t signature_len;
    struct layer layers[LAYERS];
};

static const struct set q40 = {
    {'C', 'H', 'S', '1', '-', 'Q', '4', '0'},
    LULA_Q40_SIGNATURE_BYTES,
    {{5, 4, 31, 232}, {5, 4, 31, 232}, {5, 4, 31, 232}, {14, 4, 31, 232}, {12, 7, 18, 1500}},
};

static const struct set lula_i = {
    {0},
    LULA_I_SIGNATURE_BYTES,
    {{5, 4, 32, 240}, {5, 4, 32, 240}, {5, 4, 32, 240}, {5, 4, 32, 240}, {21, 8, 16, 2040}},
};

struct verifier {
    const struct lula_sha256 *sha256;
    bool hash_failed;
    /* The part of the signature that has not been read. Its whole length is checked first. */
    const uint8_t *unread;
    uint8_t prefix[PREFIX];
    /* If it is set, `after_b` is SHA-256's state after B, the first block of `prefix`. */
    const struct lula_compression *compression;
    uint32_t after_b[8];
    /* The leaf `p` in the tree that `prefix` names. */
    uint32_t leaf;
    /* The value that the next layer signs. */
    uint8_t node[N];
    /* The FORS roots, or the ends of one layer's chains. */
    uint8_t ends[MAX_CHAINS * N];
};

static void copy(uint8_t *to, const uint8_t *from, size_t len) {
    while (len--) *to++ = *from++;
}

static void put_u32(uint8_t *to, uint32_t value) {
    for (unsigned at = 4; at--; value >>= 8) to[at] = (uint8_t)value;
}

/* X[start..+len], for up to 32 bits. */
static uint32_t bits(const uint8_t *x, unsigned start, unsigned len) {
    uint32_t value = 0;
    for (; len--; start++) value = value << 1 | (x[start / 8] >> (7 - start % 8) & 1);
    return value;
}

static const uint32_t initial_state[8] = {
    0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19,
};

/* Carries SHA-256 on to its end, from the state after `len` bytes, which are whole blocks. */
static int resume(const struct lula_compression *c, const uint32_t from[8], size_t len,
                  const struct lula_bytes *parts, size_t count, uint8_t digest[32]) {
    uint32_t state[8];
    uint8_t block[BLOCK];
    unsigned used = 0;
    int failed = 0;
    for (unsigned at = 0; at < 8; at++) state[at] = from[at];
    for (; count--; len += parts++->len) {
        for (size_t at = 0; at < parts->len; at++) {
            block[used++] = parts->data[at];
            if (used == BLOCK) failed |= c->compress(c->user, state, block), used = 0;
        }
    }
    for (block[used++] = 0x80; used != BLOCK - 8; block[used++] = 0) {
        if (used == BLOCK) failed |= c->compress(c->user, state, block), used = 0;
    }
    put_u32(block + BLOCK - 8, (uint32_t)(len >> 29));
    put_u32(block + BLOCK - 4, (uint32_t)(len << 3));
    failed |= c->compress(c->user, state, block);
    for (unsigned at = 0; at < 8; at++) put_u32(digest + 4 * at, state[at]);
    return failed;
}

int lula_hash_by_blocks(void *compression, const struct lula_bytes *parts, size_t count, uint8_t digest[32]) {
    return resume(compression, initial_state, 0, parts, count, digest);
}

static const uint8_t *take(struct verifier *v, size_t len) {
    v->unread += len;
    return v->unread - len;
}

static void hash(struct verifier *v, const struct lula_bytes *parts, size_t count, uint8_t out[32]) {
    if (v->sha256->hash(v->sha256->user, parts, count, out) != 0) v->hash_failed = true;
}

/* T(j, t, type, p, x, y; first || second). `out` may be one of the inputs. */
static void tweaked(struct verifier *v, enum hash_type type, uint32_t x, uint32_t y,
                    const uint8_t first[N], const uint8_t *second, size_t second_len, uint8_t out[N]) {
    const size_t done = v->compression ? BLOCK : 0;
    const struct lula_bytes parts[] = {{v->prefix + done, PREFIX - done}, {first, N}, {second, second_len}};
    uint8_t digest[32];
    v->prefix[AT_TYPE] = (uint8_t)type;
    put_u32(v->prefix + AT_P, type == NODE ? 0 : v->leaf);
    put_u32(v->prefix + AT_X, x);
    put_u32(v->prefix + AT_Y, y);
    if (!v->compression) hash(v, parts, 3, digest);
    else if (resume(v->compression, v->after_b, done, parts, 3, digest) != 0) v->hash_failed = true;
    copy(out, digest, N);
}

/* Takes `node` from leaf `index` to its root, with siblings from the signature. */
static void climb(struct verifier *v, enum hash_type type, uint32_t index, unsigned height, uint8_t node[N]) {
    for (unsigned level = 1; level <= height; level++, index >>= 1) {
        const uint8_t *sibling = take(v, N);
        bool is_right = index & 1;
        tweaked(v, type, level, index >> 1, is_right ? sibling : node, is_right ? node : sibling, N, node);
    }
}

/* Moves to the route's leaf in layer `j`. The first `tree_bits` of the route are its tree. */
static void enter_layer(struct verifier *v, const uint8_t d[32], unsigned j, unsigned tree_bits, unsigned height) {
    unsigned high_bits = tree_bits > 32 ? tree_bits - 32 : 0;
    v->prefix[AT_J] = (uint8_t)j;
    put_u32(v->prefix + AT_T, bits(d, ROUTE_START, high_bits));
    put_u32(v->prefix + AT_T + 4, bits(d, ROUTE_START + high_bits, tree_bits - high_bits));
    v->leaf = bits(d, ROUTE_START + tree_bits, height);
}

static void recover_fors_key(struct verifier *v, const uint8_t d[32]) {
    for (unsigned tree = 0; tree < FORS_TREES; tree++) {
        uint32_t index = tree << FORS_HEIGHT | bits(d, tree * FORS_HEIGHT, FORS_HEIGHT);
        uint8_t *root = v->ends + tree * N;
        tweaked(v, FORS_NODE, 0, index, take(v, N), NULL, 0, root);
        climb(v, FORS_NODE, index, FORS_HEIGHT, root);
    }
    tweaked(v, FORS_KEY, 0, 0, v->ends, v->ends + N, (FORS_TREES - 1) * N, v->node);
}

/* Replaces `node` with the leaf whose one-time key signed it, if the counter is acceptable. */
static bool recover_leaf(struct verifier *v, const struct layer *layer) {
    const unsigned b = layer->digit_bits, l = layer->chains;
    uint8_t e[N];
    unsigned sum = 0;
    tweaked(v, DIGEST, 0, 0, v->node, take(v, COUNTER), COUNTER, e);
    for (unsigned chain = 0; chain < l; chain++) sum += bits(e, chain * b, b);
    if (sum != layer->digit_sum || bits(e, l * b, 8 * N - l * b) != 0) return false;

    for (unsigned chain = 0; chain < l; chain++) {
        uint8_t *value = v->ends + chain * N;
        copy(value, take(v, N), N);
        for (uint32_t position = bits(e, chain * b, b); position + 1 < 1u << b; position++) {
            tweaked(v, CHAIN, chain, position, value, NULL, 0, value);
        }
    }
    tweaked(v, LEAF, 0, 0, v->ends, v->ends + N, (l - 1) * N, v->node);
    return true;
}

/* Whether the signature leads from `u`, the inner hash of D, to the key's root. */
static bool leads_to_root(struct verifier *v, const struct set *set, const uint8_t key[32], const uint8_t u[32]) {
    const struct lula_bytes parts[] = {{u, 32}, {take(v, COUNTER), COUNTER}, {key, N}};
    uint8_t d[32];
    unsigned tree_bits = ROUTE_BITS;
    hash(v, parts, 3, d);
    if (bits(d, FORS_TREES * FORS_HEIGHT, ZERO_BITS) != 0) return false;

    for (unsigned at = 0; at < AT_J; at++) v->prefix[at] = 0;
    copy(v->prefix, key, N);
    copy(v->prefix + N, set->label, sizeof set->label);
    if (v->compression) {
        for (unsigned at = 0; at < 8; at++) v->after_b[at] = initial_state[at];
        if (v->compression->compress(v->compression->user, v->after_b, v->prefix) != 0) v->hash_failed = true;
    }
    for (unsigned j = 0; j < LAYERS; j++) {
        const struct layer *layer = &set->layers[j];
        tree_bits -= layer->height;
        enter_layer(v, d, j, tree_bits, layer->height);
        if (j == 0) recover_fors_key(v, d);
        if (!recover_leaf(v, layer)) return false;
        climb(v, NODE, v->leaf, layer->height, v->node);
    }
    for (unsigned at = 0; at < N; at++) {
        if (v->node[at] != key[N + at]) return false;
    }
    return true;
}

static enum lula_result verify(const struct lula_sha256 *sha256, const struct lula_key *key, bool prehashed,
                               const uint8_t *body, size_t body_len,
                               const uint8_t *context, size_t context_len,
                               const uint8_t *signature, size_t signature_len) {
    static const uint8_t sha256_oid[] = {0x06, 0x09, 0x60, 0x86, 0x48, 0x01, 0x65, 0x03, 0x04, 0x02, 0x01};
    const bool framed = key->set == LULA_Q40;
    const struct set *set = framed ? &q40 : &lula_i;
    const uint8_t frame[] = {prehashed, (uint8_t)context_len};
    const struct lula_bytes parts[] = {
        {signature, N},
        {key->bytes, sizeof key->bytes},
        {frame, framed ? sizeof frame : 0},
        {context, context_len},
        {sha256_oid, prehashed ? sizeof sha256_oid : 0},
        {body, body_len},
    };
    struct verifier v;
    uint8_t u[32];
    bool valid;

    if (framed ? context_len > 255 : key->set != LULA_I || prehashed || context_len > 0) return LULA_UNSUPPORTED;
    if (signature_len != set->signature_len) return LULA_WRONG_LENGTH;
    v.sha256 = sha256;
    v.compression = sha256->hash == lula_hash_by_blocks ? sha256->user : NULL;
    v.hash_failed = false;
    v.unread = signature + N;
    hash(&v, parts, sizeof parts / sizeof parts[0], u);
    valid = leads_to_root(&v, set, key->bytes, u);
    return v.hash_failed ? LULA_HASH_FAILED : valid ? LULA_VALID : LULA_INVALID;
}

enum lula_result lula_verify(const struct lula_sha256 *sha256, const struct lula_key *key,
                             const uint8_t *message, size_t message_len,
                             const uint8_t *context, size_t context_len,
                             const uint8_t *signature, size_t signature_len) {
    return verify(sha256, key, false, message, message_len, context, context_len, signature, signature_len);
}

enum lula_result lula_verify_prehashed(const struct lula_sha256 *sha256, const struct lula_key *key,
                                       const uint8_t image_sha256[32],
                                       const uint8_t *context, size_t context_len,
                                       const uint8_t *signature, size_t signature_len) {
    return verify(sha256, key, true, image_sha256, 32, context, context_len, signature, signature_len);
}
