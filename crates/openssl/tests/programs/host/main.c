/* Each identity is a folder with tls.crt, tls.key and ca.crt. Every socket is on loopback.
 *
 *   host scenarios                              runs every scenario, in memory
 *   host forks                                  forks while the provider's threads work
 *   host filtered                               shakes hands under a system call filter
 *   host cache                                  carries on after OpenSSL has emptied its cache of algorithms
 *   host retry                                  answers a HelloRetryRequest late
 *   host serve IDENTITY [postgres]              prints its port, and reports one connection
 *   host connect IDENTITY PORT [postgres|mqtt]  reports one connection
 *   host load IDENTITY PORT THREADS             connects until its input ends, or for two minutes
 *   host time IDENTITY GROUP COUNT              prints the processor time of a handshake, in µs
 */

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "host.h"

OSSL_LIB_CTX *stock;

static SSL_CTX *context;
static struct sockaddr_in address = {.sin_family = AF_INET};
static bool is_postgres;
static atomic_bool is_stopping;

static const char POSTGRES_HELLO[] = "\0\0\0\x08\x04\xd2\x16\x2f";

/* For each protocol, something that a server will answer. */
static const char HTTP[] = "GET / HTTP/1.0\r\n\r\n";
static const char MQTT[] = "\x10\x0c\0\4MQTT\4\2\0\0\0\0";
static const char POSTGRES[] = "\0\0\0\x15\0\3\0\0user\0client\0\0";
static const char *request = HTTP;
static int request_len = sizeof HTTP - 1;

/* A client sends the request and reads. A server reads and sends `reply`. */
static bool talk(int socket, const char *reply) {
    struct wire wire;
    char input[4096];
    SSL *ssl = SSL_new(context);
    CHECK(ssl && SSL_set_fd(ssl, socket));
    watch(ssl, &wire);
    bool is_done = (reply ? SSL_accept(ssl) == 1 : SSL_connect(ssl) == 1 && SSL_write(ssl, request, request_len) > 0)
                   /* Only an answer shows that a server has accepted the client's signature. */
                   && SSL_read(ssl, input, sizeof input) > 0;
    if (is_done)
        report(ssl, &wire);
    if (is_done && reply && SSL_write(ssl, reply, strlen(reply)) > 0)
        SSL_shutdown(ssl);
    ERR_print_errors_fp(stderr);
    SSL_free(ssl);
    close(socket);
    return is_done;
}

static bool serve(void) {
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t len = sizeof address;
    char hello[8];
    CHECK(bind(listener, (struct sockaddr *)&address, len) == 0 && listen(listener, 1) == 0);
    CHECK(getsockname(listener, (struct sockaddr *)&address, &len) == 0);
    printf("port %d\n", ntohs(address.sin_port));
    fflush(stdout);
    int peer = accept(listener, NULL, NULL);
    CHECK(!is_postgres || (recv(peer, hello, 8, MSG_WAITALL) == 8 && write(peer, "S", 1) == 1));
    return talk(peer, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok");
}

static bool call(void) {
    int peer = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    char answer;
    CHECK(setsockopt(peer, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) == 0);
    CHECK(connect(peer, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK(!is_postgres || (write(peer, POSTGRES_HELLO, 8) == 8 && read(peer, &answer, 1) == 1));
    return talk(peer, NULL);
}

static void *call_until_stopped(void *unused) {
    while (!is_stopping)
        call();
    return unused;
}

static void load(int count) {
    pthread_t threads[count];
    for (int at = 0; at < count; at++)
        CHECK(pthread_create(&threads[at], NULL, call_until_stopped, NULL) == 0);
    poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 120000);
    is_stopping = true;
    for (int at = 0; at < count; at++)
        CHECK(pthread_join(threads[at], NULL) == 0);
}

/* Both ends, and every background thread. The first tenth warms up. */
static void time_handshakes(const char *identity, const char *group, int count) {
    SSL_CTX *ends[] = {new_context(NULL, CLIENT, identity), new_context(NULL, SERVER, identity)};
    clock_t start = 0;
    for (enum side side = CLIENT; side <= SERVER; side++)
        CHECK(SSL_CTX_set1_groups_list(ends[side], group) && SSL_CTX_set_ciphersuites(ends[side], "TLS_AES_128_GCM_SHA256"));
    for (int turn = -count / 10; turn < count; turn++) {
        start = turn == 0 ? clock() : start;
        struct pair *pair = new_pair(ends[CLIENT], ends[SERVER]);
        CHECK(complete(pair));
        if (turn == count - 1)
            report(pair->end[CLIENT], &pair->wire[CLIENT]);
        free_pair(pair);
    }
    printf("%.1f\n", 1e6 * (clock() - start) / CLOCKS_PER_SEC / count);
}

static void scenarios(void) {
    CHECK(stock = OSSL_LIB_CTX_new());
    under_another_default_library_context();
    negotiation();
    refusals();
    outside_tls();
    hosts();
    OSSL_LIB_CTX_free(stock);
}

int main(int count, char **words) {
    const char *command = count > 1 ? words[1] : "";
    signal(SIGPIPE, SIG_IGN);
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    is_postgres = strcmp(words[count - 1], "postgres") == 0;
    if (is_postgres)
        request = POSTGRES, request_len = sizeof POSTGRES - 1;
    if (strcmp(words[count - 1], "mqtt") == 0)
        request = MQTT, request_len = sizeof MQTT - 1;
    if (strcmp(command, "scenarios") == 0)
        return scenarios(), 0;
    if (strcmp(command, "forks") == 0)
        return forks(), 0;
    if (strcmp(command, "filtered") == 0)
        return filtered(), 0;
    if (strcmp(command, "cache") == 0)
        return emptied_cache(), 0;
    if (strcmp(command, "retry") == 0)
        return retried_hello(), 0;
    if (strcmp(command, "time") == 0 && count == 5)
        return time_handshakes(words[2], words[3], atoi(words[4])), 0;
    CHECK(count > 2);
    context = new_context(NULL, strcmp(command, "serve") == 0 ? SERVER : CLIENT, words[2]);
    if (strcmp(command, "serve") == 0)
        return !serve();
    CHECK(count > 3);
    address.sin_port = htons(atoi(words[3]));
    if (strcmp(command, "connect") == 0)
        return !call();
    CHECK(strcmp(command, "load") == 0 && count == 5);
    return load(atoi(words[4])), 0;
}
