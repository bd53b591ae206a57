// Preloaded, this makes an Arm processor look like one without the cryptography extensions, such as
// a Raspberry Pi 4's. Every processor that QEMU emulates has them.
#include <sys/auxv.h>

unsigned long __getauxval(unsigned long type);

unsigned long getauxval(unsigned long type) {
  unsigned long hidden = type == AT_HWCAP ? HWCAP_AES | HWCAP_PMULL | HWCAP_SHA1 | HWCAP_SHA2 : 0;
  return __getauxval(type) & ~hidden;
}
