"""Run a command that may not create user namespaces: `deny_user_namespaces.py CMD...`.

Start it as root. Then the seccomp filter needs no no_new_privs, and the setuid fusermount3 still works.
"""

import ctypes
import errno
import os
import platform
import struct
import sys

UNSHARE, CLONE = {"x86_64": (272, 56), "aarch64": (97, 220)}[platform.machine()]
CLONE3 = 435
CLONE_NEWUSER = 0x10000000
PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 22, 2
LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x00050000
NUMBER, FIRST_ARGUMENT = 0, 16

# Each instruction: operation, instructions to skip if true, and if false, operand.
FILTER = [
    (LOAD, 0, 0, NUMBER),
    (IF_EQUAL, 0, 1, CLONE3),
    (RETURN, 0, 0, FAIL | errno.ENOSYS),  # its flags are out of a filter's sight; libc falls back to clone
    (IF_EQUAL, 1, 0, UNSHARE),
    (IF_EQUAL, 0, 3, CLONE),
    (LOAD, 0, 0, FIRST_ARGUMENT),
    (IF_ANY_BIT, 0, 1, CLONE_NEWUSER),
    (RETURN, 0, 0, FAIL | errno.EPERM),
    (RETURN, 0, 0, ALLOW),
]


def main() -> None:
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in FILTER))
    program = struct.pack("HP", len(FILTER), ctypes.addressof(code))
    if ctypes.CDLL(None, use_errno=True).prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program):
        sys.exit(f"cannot install the filter: {os.strerror(ctypes.get_errno())}")
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
