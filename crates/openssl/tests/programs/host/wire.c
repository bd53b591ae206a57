/* Making connections, and reading their handshake messages. */

#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include "host.h"

static BIO *open_file(const char *identity, const char *name) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", identity, name);
    BIO *file = BIO_new_file(path, "r");
    CHECK(file);
    return file;
}

X509 *read_certificate(OSSL_LIB_CTX *library, const char *identity) {
    BIO *file = open_file(identity, "tls.crt");
    X509 *certificate = X509_new_ex(library, NULL);
    CHECK(PEM_read_bio_X509(file, &certificate, NULL, NULL));
    BIO_free(file);
    return certificate;
}

EVP_PKEY *read_key(OSSL_LIB_CTX *library, const char *identity) {
    BIO *file = open_file(identity, "tls.key");
    EVP_PKEY *key = PEM_read_bio_PrivateKey_ex(file, NULL, NULL, NULL, library, NULL);
    CHECK(key);
    BIO_free(file);
    return key;
}

SSL_CTX *new_context(OSSL_LIB_CTX *library, enum side side, const char *identity) {
    SSL_CTX *context = SSL_CTX_new_ex(library, NULL, side == SERVER ? TLS_server_method() : TLS_client_method());
    X509 *certificate = read_certificate(library, identity);
    EVP_PKEY *key = read_key(library, identity);
    char roots[256];
    snprintf(roots, sizeof roots, "%s/ca.crt", identity);
    CHECK(context && SSL_CTX_use_cert_and_key(context, certificate, key, NULL, 1));
    CHECK(SSL_CTX_load_verify_file(context, roots));
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    SSL_CTX_set_mode(context, SSL_MODE_NO_AUTO_CHAIN);
    SSL_CTX_set_num_tickets(context, 0);
    X509_free(certificate);
    EVP_PKEY_free(key);
    return context;
}

size_t read16(const unsigned char *at) { return at[0] << 8 | at[1]; }

/* libssl may not have checked a hello yet, but the peers here send only sound ones. */
static void note_share(unsigned char *share, const unsigned char *hello, size_t len, enum side side) {
    const unsigned char *at = hello + 38, *end = hello + len;
    at += 1 + at[0];
    if (side == CLIENT)
        at += 2 + read16(at), at += 1 + at[0];
    else
        at += 3;
    for (at += 2; at < end; at += 4 + read16(at + 2)) {
        if (read16(at) != TLSEXT_TYPE_key_share || read16(at + 2) < 36)
            continue;
        const unsigned char *key = at + (side == CLIENT ? 10 : 8);
        memcpy(share, key, 32);
        memcpy(share + 32, key + read16(key - 2) - 32, 32);
    }
}

static void on_message(int is_sent, int version, int type, const void *data, size_t len, SSL *ssl, void *argument) {
    struct wire *wire = argument;
    const unsigned char *message = data;
    enum side side = SSL_is_server(ssl) == is_sent ? SERVER : CLIENT;
    (void)version;
    if (type != SSL3_RT_HANDSHAKE)
        return;
    if (message[0] == SSL3_MT_CLIENT_HELLO || message[0] == SSL3_MT_SERVER_HELLO)
        note_share(wire->share[side], message, len, side);
    wire->saw_certificate[side] |= message[0] == SSL3_MT_CERTIFICATE;
    if (message[0] == SSL3_MT_CERTIFICATE_VERIFY) {
        CHECK(len - 8 <= sizeof wire->signature[side]);
        memcpy(wire->signature[side], message + 8, wire->signature_len[side] = len - 8);
    }
    if (wire->transcript && !wire->signature_len[SERVER])
        CHECK(EVP_DigestUpdate(wire->transcript, data, len));
}

void watch(SSL *ssl, struct wire *wire) {
    memset(wire, 0, sizeof *wire);
    SSL_set_msg_callback(ssl, on_message);
    SSL_set_msg_callback_arg(ssl, wire);
}

/* Where a Looma signature has its kind, and the index and batch that name its one-time key. */
enum { KIND = 16, KEY = 19, KEY_LEN = 34 };

static const char *how_signed(const struct wire *wire, enum side side) {
    size_t len = wire->signature_len[side];
    if (len == 0)
        return "none";
    if (len < 200)
        return "classical";
    if (len == 2420 || len == 3309 || len == 4627)
        return "plain";
    CHECK(wire->signature[side][0] == 4);
    return wire->signature[side][KIND] == 1 ? "looma" : "owner";
}

bool signed_as(const struct wire *wire, enum side side, const char *how) {
    return strcmp(how_signed(wire, side), how) == 0;
}

bool peer_is(SSL *ssl, const char *name) {
    return X509_check_host(SSL_get0_peer_certificate(ssl), name, 0, 0, NULL) == 1;
}

static char *append_hex(char *out, const char *side, const char *name, const unsigned char *bytes, size_t len) {
    out += sprintf(out, ",\"%s_%s\":\"", side, name);
    for (size_t at = 0; at < len; at++)
        *out++ = "0123456789abcdef"[bytes[at] >> 4], *out++ = "0123456789abcdef"[bytes[at] & 15];
    return out + sprintf(out, "\"");
}

/* One line of JSON, in one write, so that threads and processes do not mix theirs. */
void report(SSL *ssl, const struct wire *wire) {
    char line[1024], *out = line;
    out += sprintf(out, "{\"group\":\"%s\"", SSL_get0_group_name(ssl));
    for (enum side side = CLIENT; side <= SERVER; side++) {
        const char *name = side == CLIENT ? "client" : "server";
        out += sprintf(out, ",\"%s\":\"%s\"", name, how_signed(wire, side));
        out = append_hex(out, name, "share_start", wire->share[side], 32);
        out = append_hex(out, name, "share_end", wire->share[side] + 32, 32);
        if (signed_as(wire, side, "looma"))
            out = append_hex(out, name, "key", wire->signature[side] + KEY, KEY_LEN);
    }
    printf("%s}\n", line);
    fflush(stdout);
}

struct pair *new_pair(SSL_CTX *client, SSL_CTX *server) {
    struct pair *pair = malloc(sizeof *pair);
    CHECK(pair && (pair->end[CLIENT] = SSL_new(client)) && (pair->end[SERVER] = SSL_new(server)));
    join(pair, 32768);
    return pair;
}

/* Starts a handshake over a new link, which holds this many bytes each way. */
void join(struct pair *pair, size_t buffer) {
    BIO *link[2];
    CHECK(BIO_new_bio_pair(&link[CLIENT], buffer, &link[SERVER], buffer));
    for (enum side side = CLIENT; side <= SERVER; side++) {
        SSL_set_bio(pair->end[side], link[side], link[side]);
        watch(pair->end[side], &pair->wire[side]);
    }
    SSL_set_connect_state(pair->end[CLIENT]);
    SSL_set_accept_state(pair->end[SERVER]);
}

/* Returns 1 when that end has finished, 0 while it waits, and -1 if it has failed. */
int advance(struct pair *pair, enum side side) {
    int status = SSL_do_handshake(pair->end[side]);
    int error = SSL_get_error(pair->end[side], status);
    return status == 1 ? 1 : error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? 0 : -1;
}

bool complete(struct pair *pair) {
    for (int turn = 0; turn < 1000; turn++) {
        int client = advance(pair, CLIENT), server = client < 0 ? -1 : advance(pair, SERVER);
        if (server < 0)
            return false;
        if (client && server)
            return ERR_peek_error() == 0;
    }
    return false;
}

void free_pair(struct pair *pair) {
    SSL_free(pair->end[CLIENT]);
    SSL_free(pair->end[SERVER]);
    free(pair);
}

void expect(SSL_CTX *client, SSL_CTX *server, const char *client_signs, const char *server_signs) {
    struct pair *pair = new_pair(client, server);
    CHECK(complete(pair));
    CHECK(signed_as(&pair->wire[SERVER], CLIENT, client_signs));
    CHECK(signed_as(&pair->wire[CLIENT], SERVER, server_signs));
    free_pair(pair);
}
