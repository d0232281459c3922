/* SQLite calls fcntl as a variadic function, which stable Rust cannot define. A function with three fixed parameters
 * will not do, since Apple's arm64 passes variadic arguments on the stack and fixed ones in registers. */

#include <stdarg.h>

typedef int fixed_fcntl(int descriptor, int command, void *argument);
typedef int variadic_fcntl(int descriptor, int command, ...);

static fixed_fcntl *hook;

static int forward(int descriptor, int command, ...) {
    /* SQLite always passes a third argument: a pointer for a lock, and otherwise an int. An int takes up a whole
     * 64-bit slot too, and the system's fcntl ignores the upper half. */
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return hook(descriptor, command, argument);
}

/* Returns a variadic function that calls `fixed`. There is only one, so a later call redirects it. */
variadic_fcntl *perdure_variadic_fcntl(fixed_fcntl *fixed) {
    hook = fixed;
    return forward;
}
