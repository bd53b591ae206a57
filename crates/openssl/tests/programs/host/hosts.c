/* The ways in which programs run libssl. These report their handshakes, to be searched for repeats. */

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host.h"

#if __has_include(<valgrind/valgrind.h>)
#include <valgrind/valgrind.h>
#else
#define VALGRIND_CLO_CHANGE(option)
#endif

static SSL_CTX *client, *server;

static void *shake_hands(void *mode) {
    for (int turn = 0; turn < 12; turn++) {
        struct pair *pair = new_pair(client, server);
        for (enum side side = CLIENT; side <= SERVER; side++) {
            SSL_set_mode(pair->end[side], (long)mode);
            CHECK(turn > 0 || SSL_set1_groups_list(pair->end[side], "p521_hqc5"));
        }
        CHECK(complete(pair) && signed_as(&pair->wire[CLIENT], SERVER, "looma"));
        report(pair->end[CLIENT], &pair->wire[CLIENT]);
        free_pair(pair);
    }
    return NULL;
}

static void on_threads_with_small_stacks(void) {
    pthread_t threads[3];
    pthread_attr_t attributes;
    CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, 128 << 10) == 0);
    for (int at = 0; at < 3; at++)
        CHECK(pthread_create(&threads[at], &attributes, shake_hands, NULL) == 0);
    for (int at = 0; at < 3; at++)
        CHECK(pthread_join(threads[at], NULL) == 0);
}

/* The parent has one-time keys and key shares in hand, and goes on to use them. */
static void in_forked_children(void) {
    for (int turn = 0; turn < 2; turn++) {
        int status;
        pid_t child = fork();
        CHECK(child >= 0);
        shake_hands(NULL);
        if (child == 0) {
            /* A child leaks its parent's state on purpose, as another thread may have been changing it. */
            VALGRIND_CLO_CHANGE("--leak-check=no");
            exit(0);
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
}

static void after_a_reload(void) {
    SSL_CTX *old = server;
    struct pair *open = new_pair(client, old);
    server = new_context(NULL, SERVER, "server");
    SSL_CTX_free(old);
    shake_hands(NULL);
    CHECK(complete(open));
    report(open->end[CLIENT], &open->wire[CLIENT]);
    free_pair(open);
}

static void in_a_library_context_that_comes_and_goes(void) {
    OSSL_LIB_CTX *library = OSSL_LIB_CTX_new();
    CHECK(OSSL_LIB_CTX_load_config(library, getenv("OPENSSL_CONF")));
    SSL_CTX *own = new_context(library, SERVER, "server");
    expect(client, own, "looma", "looma");
    /* Looma signatures would now go to OpenSSL's own verifier, so the signal must not be listed. */
    CHECK(EVP_set_default_properties(library, ""));
    expect(client, own, "plain", "plain");
    SSL_CTX *later = new_context(library, SERVER, "server");
    expect(client, later, "plain", "plain");
    SSL_CTX_free(later);
    SSL_CTX_free(own);
    OSSL_LIB_CTX_free(library);
}

/* OpenSSL numbers the slots of connections anew in each library context that is made the default. */
void under_another_default_library_context(void) {
    static long hosts_data;
    int hosts_slot = SSL_get_ex_new_index(0, NULL, NULL, NULL, NULL);
    OSSL_LIB_CTX *library = OSSL_LIB_CTX_new();
    CHECK(OSSL_LIB_CTX_load_config(library, getenv("OPENSSL_CONF")));
    OSSL_LIB_CTX *usual = OSSL_LIB_CTX_set0_default(library);
    SSL_CTX *ends[] = {new_context(NULL, CLIENT, "client"), new_context(NULL, SERVER, "server")};
    struct pair *pair = new_pair(ends[CLIENT], ends[SERVER]);
    CHECK(SSL_set_ex_data(pair->end[SERVER], hosts_slot, &hosts_data) && complete(pair));
    CHECK(SSL_get_ex_data(pair->end[SERVER], hosts_slot) == &hosts_data);
    free_pair(pair);
    SSL_CTX_free(ends[CLIENT]);
    SSL_CTX_free(ends[SERVER]);
    OSSL_LIB_CTX_set0_default(usual);
    OSSL_LIB_CTX_free(library);
}

static int keep_a_check(X509_STORE_CTX *libssls, void *kept) {
    int slot = SSL_get_ex_data_X509_STORE_CTX_idx();
    CHECK(X509_STORE_CTX_init(kept, NULL, NULL, NULL));
    CHECK(X509_STORE_CTX_set_ex_data(kept, slot, X509_STORE_CTX_get_ex_data(libssls, slot)));
    return X509_verify_cert(libssls);
}

static void *free_pair_there(void *pair) { return free_pair(pair), NULL; }

/* Only Valgrind would be sure to see the freed connection being read. */
static void with_a_chain_check_that_outlives_its_connection(void) {
    pthread_t thread;
    X509_STORE_CTX *kept = X509_STORE_CTX_new();
    SSL_CTX *own = new_context(NULL, CLIENT, "client");
    SSL_CTX_set_cert_verify_callback(own, keep_a_check, kept);
    struct pair *pair = new_pair(own, server);
    CHECK(complete(pair) && signed_as(&pair->wire[CLIENT], SERVER, "looma"));
    CHECK(pthread_create(&thread, NULL, free_pair_there, pair) == 0 && pthread_join(thread, NULL) == 0);
    X509_STORE_CTX_free(kept);
    SSL_CTX_free(own);
}

static void with_the_hosts_own_properties(const char *properties, const char *how) {
    SSL_CTX *own = SSL_CTX_new_ex(NULL, properties, TLS_server_method());
    CHECK(SSL_CTX_use_certificate_file(own, "server/tls.crt", SSL_FILETYPE_PEM));
    CHECK(SSL_CTX_use_PrivateKey_file(own, "server/tls.key", SSL_FILETYPE_PEM));
    CHECK(SSL_CTX_load_verify_file(own, "server/ca.crt"));
    SSL_CTX_set_verify(own, SSL_VERIFY_PEER, NULL);
    expect(client, own, how, how);
    SSL_CTX_free(own);
}

static void in_an_exit_handler(void) {
    SSL_CTX *ends[] = {new_context(NULL, CLIENT, "client"), new_context(NULL, SERVER, "server")};
    expect(ends[CLIENT], ends[SERVER], "looma", "looma");
    SSL_CTX_free(ends[CLIENT]);
    SSL_CTX_free(ends[SERVER]);
}

static void fork_a_child_that_only_exits(void) {
    int status;
    pid_t child = fork();
    if (child == 0)
        alarm(30), exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* Three generations. Each forks all the while that its background thread makes the first batch. */
void forks(void) {
    client = new_context(NULL, CLIENT, "client");
    server = new_context(NULL, SERVER, "server");
    for (int generation = 0; generation < 3; generation++) {
        for (bool is_ready = false; !is_ready;) {
            struct pair *pair = new_pair(client, server);
            CHECK(complete(pair));
            is_ready = signed_as(&pair->wire[CLIENT], SERVER, "looma");
            free_pair(pair);
            for (int turn = 0; turn < 20; turn++)
                fork_a_child_that_only_exits();
        }
        int status;
        pid_t child = fork();
        if (child != 0)
            exit(waitpid(child, &status, 0) != child || status != 0);
    }
}

/* As under systemd's SystemCallFilter=~@resources, which kills a process that changes a priority. */
void filtered(void) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_sched_setscheduler, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
    client = new_context(NULL, CLIENT, "client");
    server = new_context(NULL, SERVER, "server");
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
    shake_hands(NULL);
}

void hosts(void) {
    client = new_context(NULL, CLIENT, "client");
    server = new_context(NULL, SERVER, "server");

    on_threads_with_small_stacks();
    shake_hands((void *)SSL_MODE_ASYNC);
    in_forked_children();
    after_a_reload();
    with_a_chain_check_that_outlives_its_connection();
    in_a_library_context_that_comes_and_goes();
    in_a_library_context_that_comes_and_goes();
    with_the_hosts_own_properties("provider=default", "plain");
    with_the_hosts_own_properties("?provider=default", "looma");
    CHECK(atexit(in_an_exit_handler) == 0);

    SSL_CTX_free(client);
    SSL_CTX_free(server);
}
