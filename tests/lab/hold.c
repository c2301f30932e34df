// Preloaded into a server, it lets a test hang the main thread while the other threads go on.
// SIGUSR1 holds it asleep, as a deadlock does. SIGUSR2 holds it spinning, as CUDA's wait does. SIGURG lets it go.
// Linux gives a process's signal to its main thread first.
#include <signal.h>
#include <unistd.h>

static volatile sig_atomic_t is_held;

static void hold(int number) {
    is_held = 1;
    while (is_held) {
        if (number == SIGUSR1) usleep(100000);
    }
}

static void let_go(int number) { is_held = 0; }

__attribute__((constructor)) static void install(void) {
    signal(SIGUSR1, hold);
    signal(SIGUSR2, hold);
    signal(SIGURG, let_go);
}
