/* A program that uses libssl as applications do, and reports what it sees on the wire. */

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                     \
    do {                                                                     \
        if (!(condition)) {                                                  \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            ERR_print_errors_fp(stderr);                                     \
            exit(1);                                                         \
        }                                                                    \
    } while (0)

enum side { CLIENT, SERVER };

/* The handshake messages that one end has sent and received. */
struct wire {
    unsigned char signature[2][16384];
    size_t signature_len[2];
    unsigned char share[2][64]; /* The first and the last 32 bytes, which belong to two keys. */
    bool saw_certificate[2];
    EVP_MD_CTX *transcript; /* If set, it hashes all that comes before the server's signature. */
};

/* Two ends, joined in memory. Each `wire` is as that end saw it. */
struct pair {
    SSL *end[2];
    struct wire wire[2];
};

/* A library context without the provider. NULL stands for the one that OPENSSL_CONF sets up. */
extern OSSL_LIB_CTX *stock;

/* wire.c */
SSL_CTX *new_context(OSSL_LIB_CTX *library, enum side side, const char *identity);
X509 *read_certificate(OSSL_LIB_CTX *library, const char *identity);
EVP_PKEY *read_key(OSSL_LIB_CTX *library, const char *identity);
size_t read16(const unsigned char *at);
void watch(SSL *ssl, struct wire *wire);
bool signed_as(const struct wire *wire, enum side side, const char *how);
bool peer_is(SSL *ssl, const char *name);
void report(SSL *ssl, const struct wire *wire);
struct pair *new_pair(SSL_CTX *client, SSL_CTX *server);
void join(struct pair *pair, size_t buffer);
int advance(struct pair *pair, enum side side);
bool complete(struct pair *pair);
void free_pair(struct pair *pair);
void expect(SSL_CTX *client, SSL_CTX *server, const char *client_signs, const char *server_signs);

/* Each runs every scenario of its file. */
void negotiation(void);
void refusals(void);
void hosts(void);
void outside_tls(void);

/* hosts.c. This must make the process's first context. */
void under_another_default_library_context(void);

/* Each needs a process to itself. */
void emptied_cache(void);
void retried_hello(void);
void forks(void);
void filtered(void);
