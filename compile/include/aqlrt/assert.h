// As in the C library, each inclusion looks at NDEBUG anew.
#pragma clang system_header
#include "hostcall.h"

#undef assert
#ifdef NDEBUG
#define assert(...) ((void)0)
#elif defined(__HIP__)
#define assert(...) ((__VA_ARGS__) ? (void)0 : __assert_fail(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__))
#else
#define assert(...) ((__VA_ARGS__) ? (void)0 : __aqlrt_fail(#__VA_ARGS__, __FILE__, __LINE__, __func__))
#endif

#if !defined(__cplusplus) && __STDC_VERSION__ < 202311
#define static_assert _Static_assert
#endif
