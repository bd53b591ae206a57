/* What must not be accepted. */

#include "host.h"

static SSL_CTX *client, *server;

static bool errors_mention(const char *words) {
    const char *data;
    bool is_found = false;
    for (unsigned long code; (code = ERR_get_error_all(NULL, NULL, NULL, &data, NULL));)
        is_found |= strstr(data, words) != NULL;
    return is_found;
}

/* The certificate keeps its encoding, so the peer still sees the extension that its owner no longer does. */
static SSL_CTX *ignoring_the_ban(enum side side) {
    SSL_CTX *context = new_context(NULL, side, "forbidding");
    X509 *certificate = SSL_CTX_get0_certificate(context);
    ASN1_OBJECT *ban = OBJ_txt2obj("1.2.840.113556.1.8000.2554.13744.25245.25865.17817.43401.2048139.10106916.3", 1);
    X509_EXTENSION *extension = (X509_EXTENSION *)X509_get_ext(certificate, X509_get_ext_by_OBJ(certificate, ban, -1));
    CHECK(X509_EXTENSION_set_object(extension, OBJ_nid2obj(NID_netscape_comment)));
    ASN1_OBJECT_free(ban);
    return context;
}

static int allow_all(const SSL *ssl, const SSL_CTX *context, int question, int bits, int nid, void *subject, void *argument) {
    (void)ssl, (void)context, (void)question, (void)bits, (void)nid, (void)subject, (void)argument;
    return 1;
}

static void a_verifier_honours_the_ban(enum side signer) {
    SSL_CTX *cheat = ignoring_the_ban(signer);
    struct pair *pair = signer == CLIENT ? new_pair(cheat, server) : new_pair(client, cheat);
    CHECK(!complete(pair) && signed_as(&pair->wire[signer], signer, "looma"));
    CHECK(errors_mention("its certificate forbids Looma"));
    free_pair(pair);
    SSL_CTX_free(cheat);
}

static void a_callback_that_allows_everything_gets_plain_signatures(enum side side) {
    SSL_CTX *own = new_context(NULL, side, "other");
    SSL_CTX_set_security_callback(own, allow_all);
    struct pair *first = side == CLIENT ? new_pair(own, server) : new_pair(client, own);
    CHECK(complete(first) && signed_as(&first->wire[side], side, "plain") && signed_as(&first->wire[side], !side, "plain"));

    /* Neither the host's own open chain checks nor a shared certificate make a difference. */
    X509_STORE_CTX *checks[16];
    for (int at = 0; at < 16; at++)
        CHECK((checks[at] = X509_STORE_CTX_new()) && X509_STORE_CTX_init(checks[at], NULL, NULL, NULL));
    struct pair *second = side == CLIENT ? new_pair(own, server) : new_pair(client, own);
    CHECK(SSL_copy_session_id(second->end[side], first->end[side]) && complete(second));
    for (int at = 0; at < 16; at++)
        X509_STORE_CTX_free(checks[at]);
    free_pair(first);
    free_pair(second);
    SSL_CTX_free(own);
}

static void a_callback_that_insists_on_the_signal_is_told_the_cure(enum side side) {
    struct pair *pair = new_pair(client, server);
    SSL_set_security_callback(pair->end[side], allow_all);
    CHECK(SSL_set1_sigalgs_list(pair->end[side], "mldsa44:weftls_looma"));
    CHECK(!complete(pair) && errors_mention("looma_verifying = off"));
    free_pair(pair);
}

/* A sound signature that nobody has seen yet, over the right bytes, is still good only inside libssl. */
static void only_a_handshake_accepts_looma(SSL_CTX *caller, const char *how, int verdict) {
    struct pair *pair = new_pair(caller, server);
    struct wire *wire = &pair->wire[SERVER];
    EVP_MD_CTX *check = EVP_MD_CTX_new();
    unsigned char content[98 + 48];
    memset(content, ' ', 64);
    memcpy(content + 64, "TLS 1.3, server CertificateVerify", 34);
    CHECK(EVP_DigestInit(wire->transcript = EVP_MD_CTX_new(), EVP_sha384()));
    CHECK(advance(pair, CLIENT) == 0 && advance(pair, SERVER) == 0 && signed_as(wire, SERVER, how));
    CHECK(EVP_DigestFinal(wire->transcript, content + 98, NULL));

    CHECK(EVP_DigestVerifyInit(check, NULL, NULL, NULL, X509_get0_pubkey(SSL_CTX_get0_certificate(server))));
    CHECK(EVP_DigestVerify(check, wire->signature[SERVER], wire->signature_len[SERVER], content, sizeof content) == verdict);
    ERR_clear_error();
    CHECK(complete(pair));
    EVP_MD_CTX_free(check);
    EVP_MD_CTX_free(wire->transcript);
    free_pair(pair);
}

static void a_remembered_chain_still_expires(void) {
    expect(client, server, "looma", "looma");
    struct pair *pair = new_pair(client, server);
    X509_VERIFY_PARAM_set_time(SSL_get0_param(pair->end[SERVER]), time(NULL) + 2 * 86400);
    CHECK(!complete(pair) && SSL_get_verify_result(pair->end[SERVER]) == X509_V_ERR_CERT_HAS_EXPIRED);
    ERR_clear_error();
    free_pair(pair);
}

/* Byte 20 is in the serial number, and the last is in the signature. */
static void a_changed_certificate_is_not_remembered(bool in_signature) {
    SSL_CTX *forger = new_context(NULL, CLIENT, "client");
    unsigned char *der = NULL;
    int len = i2d_X509(SSL_CTX_get0_certificate(forger), &der);
    der[in_signature ? len - 1 : 20] ^= 1;
    CHECK(SSL_CTX_use_certificate_ASN1(forger, len, der));
    for (int attempt = 0; attempt < 2; attempt++) {
        struct pair *pair = new_pair(forger, server);
        CHECK(!complete(pair) && SSL_get_verify_result(pair->end[SERVER]) == X509_V_ERR_CERT_SIGNATURE_FAILURE);
        ERR_clear_error();
        free_pair(pair);
    }
    OPENSSL_free(der);
    SSL_CTX_free(forger);
}

/* Bytes of 0xff make no ML-KEM key and no point on a curve. */
static void a_bad_key_share_is_an_illegal_parameter(const char *group) {
    struct pair *pair = new_pair(client, server);
    unsigned char hello[16384], *share = hello;
    CHECK(SSL_set1_groups_list(pair->end[CLIENT], group) && advance(pair, CLIENT) == 0);
    int len = BIO_read(SSL_get_rbio(pair->end[SERVER]), hello, sizeof hello);
    while (memcmp(share, pair->wire[CLIENT].share[CLIENT], 32) != 0)
        CHECK(++share + 32 < hello + len);
    memset(share, 0xff, 32);
    CHECK(BIO_write(SSL_get_wbio(pair->end[CLIENT]), hello, len) == len && advance(pair, SERVER) == -1);
    CHECK(BIO_read(SSL_get_rbio(pair->end[CLIENT]), hello, 7) == 7 && hello[6] == SSL_AD_ILLEGAL_PARAMETER);
    ERR_clear_error();
    free_pair(pair);
}

void refusals(void) {
    SSL_CTX *stock_client = new_context(stock, CLIENT, "client");
    client = new_context(NULL, CLIENT, "client");
    server = new_context(NULL, SERVER, "server");

    for (enum side side = CLIENT; side <= SERVER; side++) {
        a_verifier_honours_the_ban(side);
        a_callback_that_allows_everything_gets_plain_signatures(side);
        a_callback_that_insists_on_the_signal_is_told_the_cure(side);
    }
    only_a_handshake_accepts_looma(stock_client, "plain", 1);
    only_a_handshake_accepts_looma(client, "looma", 0);
    a_bad_key_share_is_an_illegal_parameter("X25519MLKEM768");
    a_bad_key_share_is_an_illegal_parameter("p384_hqc3");
    a_remembered_chain_still_expires();
    a_changed_certificate_is_not_remembered(false);
    a_changed_certificate_is_not_remembered(true);

    SSL_CTX_free(client);
    SSL_CTX_free(server);
    SSL_CTX_free(stock_client);
}
