// Ends the program, with no clean-up that could hang, unless a condition holds.
#pragma once
#include <stdio.h>
#include <unistd.h>

#define EXPECT(condition)                                      \
  do {                                                         \
    if (!(condition)) {                                        \
      fprintf(stderr, "line %d: %s\n", __LINE__, #condition);  \
      _exit(2);                                                \
    }                                                          \
  } while (0)
