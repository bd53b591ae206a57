/* The algorithms that the provider stands in front of give the results that they give without it. */

#include <openssl/provider.h>

#include "host.h"

static const unsigned char MESSAGE[] = "a message";

struct signature {
    unsigned char bytes[4627];
    size_t len;
};

static int one = 1;
static OSSL_PARAM options[] = {
    OSSL_PARAM_octet_string("context-string", "a context", 9),
    OSSL_PARAM_int("deterministic", &one),
    OSSL_PARAM_END,
};

static void sign_a_message(OSSL_LIB_CTX *library, const char *identity, struct signature *signature) {
    EVP_PKEY *key = read_key(library, identity);
    EVP_SIGNATURE *scheme = EVP_SIGNATURE_fetch(library, EVP_PKEY_get0_type_name(key), NULL);
    EVP_PKEY_CTX *signing = EVP_PKEY_CTX_new_from_pkey(library, key, NULL);
    CHECK(strcmp(OSSL_PROVIDER_get0_name(EVP_SIGNATURE_get0_provider(scheme)), library ? "default" : "weftls") == 0);
    CHECK(EVP_PKEY_sign_message_init(signing, scheme, options) == 1);
    EVP_PKEY_CTX *copy = EVP_PKEY_CTX_dup(signing);
    EVP_PKEY_CTX_free(signing);
    EVP_PKEY_free(key);
    CHECK(EVP_PKEY_sign(copy, NULL, &signature->len, MESSAGE, sizeof MESSAGE) == 1);
#if OPENSSL_VERSION_PREREQ(3, 6)
    if (!library) {
        CHECK(EVP_PKEY_sign_message_update(copy, MESSAGE, 4) == 1);
        CHECK(EVP_PKEY_sign_message_update(copy, MESSAGE + 4, sizeof MESSAGE - 4) == 1);
        CHECK(EVP_PKEY_sign_message_final(copy, signature->bytes, &signature->len) == 1);
    } else
#endif
        CHECK(EVP_PKEY_sign(copy, signature->bytes, &signature->len, MESSAGE, sizeof MESSAGE) == 1);
    EVP_PKEY_CTX_free(copy);
    EVP_SIGNATURE_free(scheme);
}

/* The options come after the start, when the provider has already taken the operation for a simple one. */
static int verify_with(EVP_PKEY *key, const OSSL_PARAM *late_options, const struct signature *signature) {
    EVP_MD_CTX *check = EVP_MD_CTX_new();
    EVP_PKEY_CTX *operation;
    CHECK(EVP_DigestVerifyInit(check, &operation, NULL, NULL, key));
    CHECK(!late_options || EVP_PKEY_CTX_set_params(operation, late_options));
    int verdict = EVP_DigestVerify(check, signature->bytes, signature->len, MESSAGE, sizeof MESSAGE);
    EVP_MD_CTX_free(check);
    ERR_clear_error();
    return verdict;
}

static void ml_dsa_is_unchanged(const char *identity) {
    struct signature ours, theirs;
    sign_a_message(NULL, identity, &ours);
    sign_a_message(stock, identity, &theirs);
    CHECK(ours.len == theirs.len && memcmp(ours.bytes, theirs.bytes, ours.len) == 0);

    X509 *certificate = read_certificate(NULL, identity);
    EVP_PKEY *key = read_key(NULL, identity), *public = X509_get0_pubkey(certificate);
    CHECK(verify_with(public, options, &ours) == 1 && verify_with(public, NULL, &ours) == 0);

    EVP_MD_CTX *signing = EVP_MD_CTX_new();
    CHECK(!EVP_DigestSignInit(signing, NULL, EVP_sha256(), NULL, key) && EVP_MD_CTX_reset(signing));
    for (int turn = 0; turn < 2; turn++) {
        CHECK(EVP_DigestSignInit(signing, NULL, NULL, NULL, turn ? NULL : key));
        CHECK(EVP_DigestSign(signing, ours.bytes, &ours.len, MESSAGE, sizeof MESSAGE));
        CHECK(verify_with(public, NULL, &ours) == 1 && verify_with(public, options, &ours) == 0);
    }
    ours.len--;
    CHECK(verify_with(public, NULL, &ours) == 0);
    CHECK(EVP_DigestSignInit(signing, NULL, NULL, NULL, NULL));
    CHECK(!EVP_DigestSign(signing, ours.bytes, &ours.len, MESSAGE, sizeof MESSAGE));
    ERR_clear_error();
    CHECK(X509_sign(certificate, key, NULL) && X509_verify(certificate, public) == 1);
    EVP_MD_CTX_free(signing);
    EVP_PKEY_free(key);
    X509_free(certificate);
}

/* OpenSSL 4.0.1 itself cannot. */
static bool can_copy_a_hybrid_key(OSSL_LIB_CTX *library) {
    EVP_PKEY *key = EVP_PKEY_Q_keygen(library, NULL, "X25519MLKEM768"), *copy = EVP_PKEY_dup(key);
    bool is_copied = copy && EVP_PKEY_eq(key, copy) == 1;
    EVP_PKEY_free(key);
    EVP_PKEY_free(copy);
    ERR_clear_error();
    return is_copied;
}

/* Unlike a key share, such a key can be used many times. */
static void a_hybrid_key_is_an_ordinary_key(void) {
    EVP_PKEY *key = EVP_PKEY_Q_keygen(NULL, NULL, "X25519MLKEM768");
    CHECK(can_copy_a_hybrid_key(NULL) == can_copy_a_hybrid_key(stock));
    EVP_PKEY_CTX *sender = EVP_PKEY_CTX_new(key, NULL), *receiver = EVP_PKEY_CTX_new(key, NULL);
    CHECK(EVP_PKEY_encapsulate_init(sender, NULL) == 1 && EVP_PKEY_decapsulate_init(receiver, NULL) == 1);
    for (int turn = 0; turn < 2; turn++) {
        unsigned char ciphertext[1120], sent[64], received[64];
        size_t len = sizeof ciphertext, secret_len = sizeof sent;
        CHECK(EVP_PKEY_encapsulate(sender, ciphertext, &len, sent, &secret_len) == 1);
        CHECK(EVP_PKEY_decapsulate(receiver, received, &secret_len, ciphertext, len) == 1);
        CHECK(memcmp(sent, received, sizeof sent) == 0);
    }
    EVP_PKEY_CTX_free(sender);
    EVP_PKEY_CTX_free(receiver);
    EVP_PKEY_free(key);
}

/* The key is made as libssl makes it. */
static void a_key_share_is_used_once(void) {
    static unsigned char answer[16384], secret[128];
    size_t len = sizeof answer, secret_len = sizeof secret, no_room = 1;
    EVP_PKEY_CTX *maker = EVP_PKEY_CTX_new_from_name(NULL, "weftls-hqc", NULL);
    EVP_PKEY *key = NULL;
    CHECK(EVP_PKEY_keygen_init(maker) && EVP_PKEY_CTX_set_group_name(maker, "hqc1") && EVP_PKEY_keygen(maker, &key));
    EVP_PKEY_CTX *exchange = EVP_PKEY_CTX_new(key, NULL);
    CHECK(EVP_PKEY_encapsulate_init(exchange, NULL) == 1);
    CHECK(EVP_PKEY_encapsulate(exchange, answer, &no_room, secret, &secret_len) <= 0);
    CHECK(EVP_PKEY_encapsulate(exchange, answer, &len, secret, &secret_len) == 1);
    CHECK(EVP_PKEY_decapsulate_init(exchange, NULL) == 1);
    EVP_PKEY *copy = EVP_PKEY_dup(key);
    EVP_PKEY_CTX *again = EVP_PKEY_CTX_new(copy, NULL);
    CHECK(EVP_PKEY_decapsulate_init(again, NULL) == 1);
    CHECK(EVP_PKEY_decapsulate(exchange, secret, &secret_len, answer, len) == 1);
    CHECK(EVP_PKEY_decapsulate(exchange, secret, &secret_len, answer, len) <= 0);
    CHECK(EVP_PKEY_decapsulate(again, secret, &secret_len, answer, len) <= 0);
    CHECK(EVP_PKEY_get_raw_public_key(copy, answer, &len) && !EVP_PKEY_get_raw_private_key(copy, NULL, &len));
    EVP_PKEY_CTX_free(again);
    EVP_PKEY_free(copy);
    ERR_clear_error();
    EVP_PKEY_CTX_free(exchange);
    EVP_PKEY_CTX_free(maker);
    EVP_PKEY_free(key);
}

static EVP_PKEY *grow_from_a_seed(OSSL_LIB_CTX *library) {
    static unsigned char seed[32] = {7};
    OSSL_PARAM values[] = {OSSL_PARAM_octet_string("seed", seed, sizeof seed), OSSL_PARAM_END};
    EVP_PKEY_CTX *maker = EVP_PKEY_CTX_new_from_name(library, "ML-DSA-44", NULL);
    EVP_PKEY *grown = NULL, *imported = NULL;
    CHECK(EVP_PKEY_keygen_init(maker) == 1 && EVP_PKEY_CTX_set_params(maker, values) && EVP_PKEY_keygen(maker, &grown) == 1);
    CHECK(EVP_PKEY_fromdata_init(maker) == 1 && EVP_PKEY_fromdata(maker, &imported, EVP_PKEY_KEYPAIR, values) == 1);
    CHECK(EVP_PKEY_eq(grown, imported) == 1);
    EVP_PKEY_free(imported);
    EVP_PKEY_CTX_free(maker);
    return grown;
}

static void new_ml_dsa_keys_are_ordinary_keys(void) {
    EVP_PKEY *ours = grow_from_a_seed(NULL), *theirs = grow_from_a_seed(stock), *copy = EVP_PKEY_dup(ours);
    EVP_PKEY *fresh = EVP_PKEY_Q_keygen(NULL, NULL, "ML-DSA-44"), *other = EVP_PKEY_Q_keygen(NULL, NULL, "ML-DSA-44");
    unsigned char *encodings[2] = {NULL}, private[2560];
    size_t private_len = sizeof private;
    int len = i2d_PrivateKey(copy, &encodings[0]);
    CHECK(len > 0 && len == i2d_PrivateKey(theirs, &encodings[1]) && memcmp(encodings[0], encodings[1], len) == 0);
    CHECK(EVP_PKEY_eq(fresh, other) == 0 && EVP_PKEY_get_raw_private_key(fresh, private, &private_len));
    EVP_PKEY *raw = EVP_PKEY_new_raw_private_key_ex(NULL, "ML-DSA-44", NULL, private, private_len);
    CHECK(EVP_PKEY_eq(fresh, raw) == 1 && EVP_PKEY_check(EVP_PKEY_CTX_new(raw, NULL)) == 1);
}

static bool keys_come_from(const char *provider) {
    return strcmp(OSSL_PROVIDER_get0_name(EVP_KEYMGMT_get0_provider(EVP_KEYMGMT_fetch(NULL, "ML-DSA-44", NULL))), provider) == 0;
}

/* Loading a provider empties the cache, and so in part does a cache that is full. */
void emptied_cache(void) {
    CHECK(stock = OSSL_LIB_CTX_new());
    EVP_PKEY *key = read_key(NULL, "server");
    EVP_PKEY_CTX *signing = EVP_PKEY_CTX_new(key, NULL);
    CHECK(keys_come_from("default") && OSSL_PROVIDER_load(NULL, "base"));
    CHECK(EVP_PKEY_sign_message_init(signing, NULL, NULL) == 1);
    expect(new_context(NULL, CLIENT, "client"), new_context(NULL, SERVER, "server"), "looma", "looma");
    new_ml_dsa_keys_are_ordinary_keys();

    /* Every choice is now the one that the properties are meant to prevent. */
    CHECK(EVP_set_default_properties(NULL, "?weftls.shadow=yes") && keys_come_from("weftls"));
    expect(new_context(NULL, CLIENT, "client"), new_context(NULL, SERVER, "server"), "plain", "plain");
    new_ml_dsa_keys_are_ordinary_keys();
    a_hybrid_key_is_an_ordinary_key();
}

void outside_tls(void) {
    ml_dsa_is_unchanged("server");
    ml_dsa_is_unchanged("level65");
    ml_dsa_is_unchanged("level87");
    a_hybrid_key_is_an_ordinary_key();
    a_key_share_is_used_once();
}
