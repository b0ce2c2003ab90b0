"""Stands in for Android's libc at link time, so that no NDK is needed.

The runtime is compiled with musl's headers, and may call only the functions below; any other fails
to link. Each is in bionic at API_LEVEL, takes no float, and agrees with musl's declaration:

    bytes, on 64 / 32 bits      bionic    musl
    pthread_mutex_t             40 / 4    40 / 24    either starts as zeros
    pthread_cond_t              48 / 4    48 / 48
    sigset_t                     8 / 4   128 / 128   touched only through libc
    pthread_t                    8 / 4     8 / 4
    pthread_key_t, _once_t       4 / 4     4 / 4

Add nothing that involves time_t, off_t, struct stat, struct sigaction, pthread_attr_t, errno or
sysconf's names, since those differ. loader_shared.c allows for RTLD_NOW and dlsym, mapping.c for
mmap's offset, and replacing.c for struct stat.
"""

API_LEVEL = 23
LIBRARIES = {
    "libc.so": """
        calloc free malloc posix_memalign realloc bsearch qsort
        memchr memcmp memcpy memmove memset
        atol strcasestr strchr strcmp strcspn strerror strlen strncasecmp strncmp strrchr strspn
        strstr snprintf sscanf vsnprintf
        access fclose fgets fopen fread fscanf fseek ftell realpath
        ferror fflush fileno fsync fwrite mmap munmap rename unlink
        fchmod fdopen linkat open syscall
        getauxval getenv getpid sched_getaffinity sched_getcpu sched_setaffinity sched_yield usleep
        pthread_cond_broadcast pthread_cond_destroy pthread_cond_init pthread_cond_signal
        pthread_cond_wait pthread_mutex_destroy pthread_mutex_init pthread_mutex_lock
        pthread_mutex_unlock pthread_create pthread_join pthread_once
        pthread_getspecific pthread_key_create pthread_key_delete pthread_setspecific
        pthread_sigmask sigdelset sigfillset
    """,
    "libdl.so": "dladdr dlclose dlerror dlopen dlsym",
}
# What the agent calls besides. agent/dynamic/substitutes.c allows for the size of time_t.
AGENT_FUNCTIONS = "__libc_init _exit alarm clock_gettime dup dup2 poll signal write"
INTERPRETERS = {"arm64": "/system/bin/linker64", "armv7": "/system/bin/linker"}


def stub_source(functions: str) -> str:
    return "".join(f"void {name}(void) {{}}\n" for name in functions.split())
