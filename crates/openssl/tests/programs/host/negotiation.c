/* Who signs how, and with which certificate. */

#include "host.h"

static SSL_CTX *client, *server, *stock_client;

static void looma_is_used_only_between_two_providers(const char *identity) {
    SSL_CTX *ours[] = {new_context(NULL, CLIENT, identity), new_context(NULL, SERVER, identity)};
    SSL_CTX *theirs[] = {new_context(stock, CLIENT, identity), new_context(stock, SERVER, identity)};
    expect(ours[CLIENT], ours[SERVER], "looma", "looma");
    expect(theirs[CLIENT], ours[SERVER], "plain", "plain");
    expect(ours[CLIENT], theirs[SERVER], "plain", "plain");
    for (enum side side = CLIENT; side <= SERVER; side++)
        SSL_CTX_free(ours[side]), SSL_CTX_free(theirs[side]);
}

static void classical_certificates_and_tls_1_2_are_as_they_were(void) {
    SSL_CTX *old_client = new_context(NULL, CLIENT, "classical"), *old_server = new_context(NULL, SERVER, "classical");
    expect(old_client, old_server, "classical", "classical");
    expect(client, old_server, "looma", "classical");
    CHECK(SSL_CTX_set_max_proto_version(old_client, TLS1_2_VERSION));
    expect(old_client, old_server, "classical", "none");
    SSL_CTX_free(old_client);
    SSL_CTX_free(old_server);
}

static int switch_context(SSL *ssl, int *alert, void *other) {
    (void)alert;
    if (SSL_get_servername(ssl, TLSEXT_NAMETYPE_host_name))
        CHECK(SSL_set_SSL_CTX(ssl, other));
    return SSL_TLSEXT_ERR_OK;
}

static void a_name_chooses_the_context(void) {
    SSL_CTX *front = new_context(NULL, SERVER, "server"), *other = new_context(NULL, SERVER, "other");
    SSL_CTX_set_tlsext_servername_callback(front, switch_context);
    SSL_CTX_set_tlsext_servername_arg(front, other);
    for (int turn = 0; turn < 4; turn++) {
        struct pair *pair = new_pair(client, front);
        CHECK(turn % 2 == 0 || SSL_set_tlsext_host_name(pair->end[CLIENT], "other"));
        CHECK(complete(pair) && peer_is(pair->end[CLIENT], turn % 2 ? "other" : "server"));
        CHECK(signed_as(&pair->wire[CLIENT], SERVER, "looma") && signed_as(&pair->wire[SERVER], CLIENT, "looma"));
        free_pair(pair);
    }
    SSL_CTX_free(front);
    SSL_CTX_free(other);
}

static int load_identity(SSL *ssl, void *identity) {
    X509 *certificate = read_certificate(NULL, identity);
    EVP_PKEY *key = read_key(NULL, identity);
    SSL_certs_clear(ssl);
    CHECK(SSL_use_certificate(ssl, certificate) && SSL_use_PrivateKey(ssl, key));
    X509_free(certificate);
    EVP_PKEY_free(key);
    return 1;
}

static void a_callback_chooses_the_certificate(char *identity, const char *how) {
    struct pair *pair = new_pair(client, server);
    for (enum side side = CLIENT; side <= SERVER; side++)
        SSL_set_cert_cb(pair->end[side], load_identity, identity);
    CHECK(complete(pair));
    for (enum side side = CLIENT; side <= SERVER; side++) {
        CHECK(peer_is(pair->end[side], identity) && signed_as(&pair->wire[side], !side, how));
        CHECK(SSL_check_private_key(pair->end[side]));
    }
    free_pair(pair);
}

/* With two certificates, the one that libssl chooses need not be the one that was loaded last. */
static void the_peers_schemes_choose_the_certificate(const char *schemes, const char *name, const char *how) {
    SSL_CTX *both = new_context(NULL, SERVER, "server");
    CHECK(SSL_CTX_use_certificate_file(both, "classical/tls.crt", SSL_FILETYPE_PEM));
    CHECK(SSL_CTX_use_PrivateKey_file(both, "classical/tls.key", SSL_FILETYPE_PEM));
    struct pair *pair = new_pair(client, both);
    CHECK(SSL_set1_sigalgs_list(pair->end[CLIENT], schemes));
    CHECK(complete(pair) && peer_is(pair->end[CLIENT], name) && signed_as(&pair->wire[CLIENT], SERVER, how));
    free_pair(pair);
    SSL_CTX_free(both);
}

/* Stops the server after it has chosen how to sign, and before it signs. */
static struct pair *stall_before_signing(struct pair *pair) {
    join(pair, 512);
    while (SSL_get_state(pair->end[SERVER]) != TLS_ST_SW_CERT)
        CHECK(advance(pair, CLIENT) == 0 && advance(pair, SERVER) == 0);
    CHECK(signed_as(&pair->wire[SERVER], SERVER, "none"));
    return pair;
}

static void connections_that_take_turns_keep_their_own_choice(void) {
    struct pair *plain = stall_before_signing(new_pair(stock_client, server));
    struct pair *looma = stall_before_signing(new_pair(client, server));
    CHECK(complete(plain) && signed_as(&plain->wire[CLIENT], SERVER, "plain"));
    CHECK(complete(looma) && signed_as(&looma->wire[CLIENT], SERVER, "looma"));
    free_pair(plain);
    free_pair(looma);
}

static void a_connection_that_is_used_again_forgets_its_last_peer(void) {
    struct pair *pair = stall_before_signing(new_pair(client, server));
    for (int turn = 0; turn < 3; turn++) {
        SSL_free(pair->end[CLIENT]);
        CHECK(SSL_clear(pair->end[SERVER]) && (pair->end[CLIENT] = SSL_new(turn % 2 ? client : stock_client)));
        join(pair, 32768);
        CHECK(complete(pair) && signed_as(&pair->wire[CLIENT], SERVER, turn % 2 ? "looma" : "plain"));
    }
    free_pair(pair);
}

/* After this call, two connections have one certificate and key between them. */
static void a_connection_that_shares_its_key_makes_its_own_choice(void) {
    struct pair *looma = new_pair(client, server), *plain = new_pair(stock_client, server);
    CHECK(SSL_copy_session_id(plain->end[SERVER], looma->end[SERVER]));
    stall_before_signing(looma);
    CHECK(complete(plain) && signed_as(&plain->wire[CLIENT], SERVER, "plain") && complete(looma));
    free_pair(looma);
    free_pair(plain);
}

static void a_shared_key_is_not_replaced_under_a_connection_that_waits(void) {
    struct pair *looma = new_pair(client, server), *plain = new_pair(stock_client, server);
    CHECK(SSL_copy_session_id(plain->end[SERVER], looma->end[SERVER]));
    stall_before_signing(plain);
    stall_before_signing(looma);
    CHECK(complete(plain) && signed_as(&plain->wire[CLIENT], SERVER, "plain") && complete(looma));
    free_pair(looma);
    free_pair(plain);
}

static void read_what_waits(struct pair *pair, enum side side) {
    char byte;
    CHECK(SSL_get_error(pair->end[side], SSL_read(pair->end[side], &byte, 1)) == SSL_ERROR_WANT_READ);
}

static void sessions_resume(void) {
    struct pair *first = new_pair(client, server), *second = new_pair(client, server);
    const unsigned char *id = (const unsigned char *)"id";
    CHECK(SSL_set_session_id_context(first->end[SERVER], id, 2) && SSL_set_session_id_context(second->end[SERVER], id, 2));
    CHECK(SSL_set_num_tickets(first->end[SERVER], 1) && complete(first));
    read_what_waits(first, CLIENT);
    CHECK(SSL_set_session(second->end[CLIENT], SSL_get0_session(first->end[CLIENT])) && complete(second));
    CHECK(SSL_session_reused(second->end[SERVER]) && peer_is(second->end[SERVER], "client"));
    free_pair(first);
    free_pair(second);
}

static void a_client_signs_after_the_handshake(void) {
    struct pair *pair = new_pair(client, server);
    SSL_set_post_handshake_auth(pair->end[CLIENT], 1);
    SSL_set_verify(pair->end[SERVER], SSL_VERIFY_PEER | SSL_VERIFY_POST_HANDSHAKE, NULL);
    CHECK(complete(pair) && signed_as(&pair->wire[SERVER], CLIENT, "none"));
    CHECK(SSL_verify_client_post_handshake(pair->end[SERVER]) && advance(pair, SERVER) == 1);
    read_what_waits(pair, CLIENT);
    read_what_waits(pair, SERVER);
    CHECK(peer_is(pair->end[SERVER], "client") && signed_as(&pair->wire[SERVER], CLIENT, "looma"));
    free_pair(pair);
}

/* The client lists `offered`, and the server has its defaults unless `accepted` is given. */
static void the_group_is(const char *group, const char *offered, const char *accepted) {
    struct pair *pair = new_pair(client, server);
    CHECK(!offered || SSL_set1_groups_list(pair->end[CLIENT], offered));
    CHECK(!accepted || SSL_set1_groups_list(pair->end[SERVER], accepted));
    CHECK(complete(pair) && strcmp(SSL_get0_group_name(pair->end[CLIENT]), group) == 0);
    CHECK(signed_as(&pair->wire[CLIENT], SERVER, "looma"));
    free_pair(pair);
}

/* Whichever group a client predicts, and whatever else it lists, a server chooses as it did. */
static void a_server_chooses_the_group_that_it_would_without_the_provider(void) {
    const char *groups[] = {"X25519MLKEM768", "SecP256r1MLKEM768", "X25519", "P-256", "X448", "P-384", "ffdhe2048"};
    SSL_CTX *ours = new_context(NULL, SERVER, "classical"), *theirs = new_context(stock, SERVER, "classical");
    for (int predicted = 2; predicted < 7; predicted++) {
        for (int other = 0; other < predicted; other++) {
            char list[64];
            snprintf(list, sizeof list, "*%s:%s", groups[predicted], groups[other]);
            struct pair *with = new_pair(stock_client, ours), *without = new_pair(stock_client, theirs);
            CHECK(SSL_set1_groups_list(with->end[CLIENT], list) && complete(with));
            CHECK(SSL_set1_groups_list(without->end[CLIENT], list) && complete(without));
            CHECK(SSL_get_negotiated_group(with->end[CLIENT]) == SSL_get_negotiated_group(without->end[CLIENT]));
            free_pair(with);
            free_pair(without);
        }
    }
    SSL_CTX_free(ours);
    SSL_CTX_free(theirs);
}

/* Reads the hello that a client has just written, and blanks what TLS itself makes anew each time. */
static int read_blanked_hello(struct pair *pair, unsigned char *hello, int capacity) {
    int len = BIO_read(SSL_get_rbio(pair->end[SERVER]), hello, capacity);
    unsigned char *at = hello + 5 + 38;
    CHECK(len > 0);
    memset(at - 32, 0, 32);
    memset(at + 1, 0, at[0]);
    at += 1 + at[0];
    at += 2 + read16(at), at += 1 + at[0];
    for (at += 2; at < hello + len; at += 4 + read16(at + 2))
        if (read16(at) == TLSEXT_TYPE_key_share)
            memset(at + 4, 0, read16(at + 2));
    return len;
}

static void every_client_sends_the_same_hello(void) {
    SSL_CTX *callers[] = {client, new_context(NULL, CLIENT, "level65")};
    unsigned char hellos[2][8192];
    int lens[2];
    for (int at = 0; at < 2; at++) {
        struct pair *pair = new_pair(callers[at], server);
        CHECK(advance(pair, CLIENT) == 0);
        lens[at] = read_blanked_hello(pair, hellos[at], sizeof hellos[at]);
        free_pair(pair);
        expect(callers[at], server, "looma", "looma");
    }
    CHECK(lens[0] == lens[1] && memcmp(hellos[0], hellos[1], lens[0]) == 0);
    SSL_CTX_free(callers[1]);
}

/* The process begins to ask for Looma while one connection is between its two hellos. */
void retried_hello(void) {
    client = new_context(NULL, CLIENT, "client");
    server = new_context(NULL, SERVER, "server");
    struct pair *retried = new_pair(client, server);
    CHECK(SSL_set1_groups_list(retried->end[SERVER], "P-384"));
    CHECK(advance(retried, CLIENT) == 0 && advance(retried, SERVER) == 0);
    int at_first = SSL_get_sigalgs(retried->end[SERVER], -1, NULL, NULL, NULL, NULL, NULL), later = at_first;
    for (int turn = 0; turn < 4; turn++) {
        struct pair *pair = new_pair(client, server);
        CHECK(complete(pair));
        later = SSL_get_sigalgs(pair->end[SERVER], -1, NULL, NULL, NULL, NULL, NULL);
        free_pair(pair);
    }
    CHECK(later == at_first + 1 && complete(retried));
    CHECK(SSL_get_sigalgs(retried->end[SERVER], -1, NULL, NULL, NULL, NULL, NULL) == at_first);
}

void negotiation(void) {
    client = new_context(NULL, CLIENT, "client");
    server = new_context(NULL, SERVER, "server");
    stock_client = new_context(stock, CLIENT, "client");

    looma_is_used_only_between_two_providers("server");
    looma_is_used_only_between_two_providers("level65");
    looma_is_used_only_between_two_providers("level87");
    classical_certificates_and_tls_1_2_are_as_they_were();
    a_name_chooses_the_context();
    a_callback_chooses_the_certificate("other", "looma");
    a_callback_chooses_the_certificate("level65", "looma");
    a_callback_chooses_the_certificate("classical", "classical");
    a_callback_chooses_the_certificate("forbidding", "plain");
    the_peers_schemes_choose_the_certificate("mldsa44:ecdsa_secp256r1_sha256:weftls_looma", "server", "looma");
    the_peers_schemes_choose_the_certificate("weftls_looma:ecdsa_secp256r1_sha256:mldsa44", "classical", "classical");
    the_peers_schemes_choose_the_certificate("mldsa44", "server", "plain");
    connections_that_take_turns_keep_their_own_choice();
    a_connection_that_is_used_again_forgets_its_last_peer();
    a_connection_that_shares_its_key_makes_its_own_choice();
    a_shared_key_is_not_replaced_under_a_connection_that_waits();
    sessions_resume();
    a_client_signs_after_the_handshake();
    every_client_sends_the_same_hello();
    a_server_chooses_the_group_that_it_would_without_the_provider();
    the_group_is("X25519MLKEM768", NULL, NULL);
    the_group_is("x25519_hqc1", "x25519_hqc1", NULL);
    the_group_is("p384_hqc3", NULL, "p384_hqc3");

    SSL_CTX_free(client);
    SSL_CTX_free(server);
    SSL_CTX_free(stock_client);
}
