// Executes its arguments, with the monotonic clock's reading in place of the last.
#include "measure.h"

int main(int count, char **words) {
  EXPECT(asprintf(&words[count - 1], "%lu", now(CLOCK_MONOTONIC)) > 0);
  return execv(words[1], words + 1);
}
