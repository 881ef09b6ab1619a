/* Repeats one blocking system call against a peer process: system_calls CALL CHANNEL ROUNDS
 * Exits with 1 if a call returns an unexpected result, and with 3 if the data is corrupt. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#define CHECK(condition) do { if (!(condition)) { perror(#condition); exit(2); } } while (0)
#define MAX_SIZE (1 << 20)
#define MESSAGE_COUNT 64

static char expected[MAX_SIZE], buffer[MAX_SIZE];
static const char *call, *channel;
static long size = MAX_SIZE;
static int source_file;

static int is_call(const char *name) { return !strcmp(call, name); }
static int is_channel(const char *name) { return !strcmp(channel, name); }

/* ends[0] is the reading end, and ends[1] the writing end. */
static void open_channel(int ends[2], int is_reader)
{
    if (is_channel("pipe")) {
        CHECK(!pipe(ends));
    } else if (is_channel("terminal")) {
        struct termios settings = {0};
        cfmakeraw(&settings);
        settings.c_cc[VMIN] = is_reader ? size : 1;
        CHECK(!openpty(&ends[is_reader], &ends[!is_reader], NULL, &settings, NULL));
    } else if (is_channel("tcp")) {
        struct sockaddr_in address = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
        socklen_t length = sizeof address;
        int listener = socket(AF_INET, SOCK_STREAM, 0), buffer_size = 1 << 17;
        CHECK(!bind(listener, (void *)&address, length) && !listen(listener, 1));
        CHECK(!getsockname(listener, (void *)&address, &length));
        ends[1] = socket(AF_INET, SOCK_STREAM, 0);
        CHECK(!setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &buffer_size, sizeof buffer_size));
        CHECK(!setsockopt(ends[1], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)));
        CHECK(!connect(ends[1], (void *)&address, length));
        ends[0] = accept(listener, NULL, NULL);
    } else {
        CHECK(!socketpair(AF_UNIX, is_channel("datagram") ? SOCK_DGRAM : SOCK_STREAM, 0, ends));
    }
}

/* Returns the byte count. */
static long transfer_messages(int descriptor, char *data)
{
    struct iovec vectors[MESSAGE_COUNT];
    struct mmsghdr messages[MESSAGE_COUNT] = {0};
    long message_size = size / MESSAGE_COUNT;
    for (int i = 0; i < MESSAGE_COUNT; i++) {
        vectors[i] = (struct iovec){data + i * message_size, message_size};
        messages[i].msg_hdr = (struct msghdr){.msg_iov = &vectors[i], .msg_iovlen = 1};
    }
    if (is_call("sendmmsg"))
        return message_size * sendmmsg(descriptor, messages, MESSAGE_COUNT, 0);
    return message_size * recvmmsg(descriptor, messages, MESSAGE_COUNT, 0, NULL);
}

static long splice_from_pipe(int descriptor)
{
    static int ends[2];
    if (!ends[0])
        CHECK(!pipe(ends) && fcntl(ends[1], F_SETPIPE_SZ, MAX_SIZE) > 0);
    CHECK(write(ends[1], expected, size) == size);
    return splice(ends[0], NULL, descriptor, NULL, 2 * size, 0);
}

static long peek_and_receive(int descriptor, char *data)
{
    long count = recv(descriptor, data, size, MSG_WAITALL | MSG_PEEK);
    if (count == size)
        count = recv(descriptor, data, size, 0);
    CHECK(write(descriptor, "!", 1) == 1);
    return count;
}

static long make_call(int descriptor, char *data)
{
    long third = size / 3;
    struct iovec vectors[] = {
        {data, third}, {NULL, 0}, {data + third, third}, {data + 2 * third, size - 2 * third}};
    struct msghdr message = {.msg_iov = vectors, .msg_iovlen = 4};
    off_t offset = 0;
    if (is_call("write")) return write(descriptor, data, size);
    if (is_call("writev")) return writev(descriptor, vectors, 4);
    if (is_call("send")) return send(descriptor, data, size, 0);
    if (is_call("sendmsg")) return sendmsg(descriptor, &message, 0);
    if (is_call("sendfile")) return sendfile(descriptor, source_file, &offset, size);
    if (is_call("splice")) return splice_from_pipe(descriptor);
    if (is_call("recv_peek")) return peek_and_receive(descriptor, data);
    if (is_call("read")) return read(descriptor, data, size);
    if (is_call("recvmsg")) return recvmsg(descriptor, &message, MSG_WAITALL);
    if (is_call("recv")) return recv(descriptor, data, size, MSG_WAITALL);
    /* MSG_WAITALL must not join datagrams. */
    if (is_call("recv_short")) return recv(descriptor, data, 2 * size, MSG_WAITALL);
    return transfer_messages(descriptor, data);
}

static void run_peer(int descriptor, int is_writer, long rounds, long chunk_size)
{
    for (long round = 0; round < rounds; round++) {
        for (long offset = 0, count; offset < size; offset += count) {
            count = size - offset < chunk_size ? size - offset : chunk_size;
            if (is_writer)
                count = write(descriptor, expected + offset, count);
            else
                count = read(descriptor, buffer + offset, count);
            if (count <= 0)
                exit(3);
        }
        if (!is_writer && memcmp(buffer, expected, size))
            exit(3);
        /* A peek deadlocks once the TCP window is full, so wait for the reader. */
        if (is_call("recv_peek"))
            CHECK(read(descriptor, buffer, 1) == 1);
        /* The default action ignores it, but under a tracer it interrupts a call. */
        kill(getppid(), SIGWINCH);
    }
    exit(0);
}

int main(int argc, char **argv)
{
    CHECK(argc == 4);
    call = argv[1], channel = argv[2];
    long rounds = atol(argv[3]), chunk_size = MAX_SIZE / MESSAGE_COUNT;
    int is_reader = !strncmp(call, "re", 2), ends[2], status;
    if (is_call("recv_short"))
        size = chunk_size;
    if (is_call("recv_peek"))
        size = 60, chunk_size = 10;
    if (is_channel("terminal"))
        size = is_reader ? 60 : 1 << 16, chunk_size = is_reader ? 1 : chunk_size;
    if (is_call("read") && is_channel("unix"))
        size = 60, chunk_size = 1;
    for (long i = 0; i < size; i++)
        expected[i] = random();
    source_file = memfd_create("source", 0);
    CHECK(write(source_file, expected, size) == size);
    open_channel(ends, is_reader);
    if (is_call("read") && is_channel("unix"))
        CHECK(!setsockopt(ends[0], SOL_SOCKET, SO_RCVLOWAT, &(int){size}, sizeof(int)));
    /* With a timeout, an interrupted socket call fails with EINTR instead of restarting. */
    struct timeval timeout = {100, 0};
    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    setsockopt(ends[1], SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout);
    pid_t peer = fork();
    if (!peer)
        run_peer(ends[is_reader], is_reader, rounds, chunk_size);
    for (long round = 0; round < rounds; round++) {
        long result = make_call(ends[!is_reader], is_reader ? buffer : expected);
        if (result != size) {
            printf("round %ld returned %ld of %ld, errno %d\n", round, result, size, errno);
            kill(peer, SIGKILL);
            return 1;
        }
        if (is_reader && memcmp(buffer, expected, size))
            return 3;
        if (is_reader)
            memset(buffer, 0, size);
    }
    CHECK(waitpid(peer, &status, 0) == peer);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 4;
}
