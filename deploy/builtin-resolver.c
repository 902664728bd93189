// Linked into the static binary. Its glibc would otherwise load the modules that the host's nsswitch.conf names, which
// are built for another glibc and can crash it. The ones below are part of glibc itself since 2.34.

#include <nss.h>

#if !__GLIBC_PREREQ(2, 34)
#error "the static binary needs glibc 2.34 or later to build"
#endif

__attribute__((constructor)) static void use_builtin_modules(void) {
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("passwd", "files");
}
