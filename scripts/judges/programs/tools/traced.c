// A program for tools to watch. It fills its queue while that is blocked, and starts the runtime twice.
#include "../hsa_basics.h"

enum { LAUNCHES = 60 };

int main(int count, char **arguments) {
  setlinebuf(stdout);
  for (int round = 0; round < 2; round++) {
    gpu_count = 0;
    start(arguments[1]);
    unsigned *sums = host(LAUNCHES * GROUP * 4), *ones = host(LAUNCHES * GROUP * 4);
    for (int i = 0; i < LAUNCHES * GROUP; i++) ones[i] = 1;
    hsa_barrier_and_packet_t gate = {.dep_signal = {pending()}};
    submit(&gate, HSA_PACKET_TYPE_BARRIER_AND, 0);
    hsa_signal_t last;
    for (int i = 1; i <= LAUNCHES; i++) last = launch("add.kd", i * GROUP, sums, ones, sums);
    hsa_signal_store_screlease(gate.dep_signal[0], 0);
    await(last);
    for (int i = 0; i < LAUNCHES * GROUP; i++) EXPECT(sums[i] == LAUNCHES - i / GROUP);
    CALL(hsa_queue_destroy(queue));
    CALL(hsa_shut_down());
  }
  puts("ok");
}
