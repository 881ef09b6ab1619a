import java.util.concurrent.locks.LockSupport;

/** A program that computes, allocates, sleeps, parks and contends for a monitor. */
public class Workload {
    static final Object monitor = new Object();
    static volatile Object sink;

    static long compute(long seed) {
        for (int i = 0; i < 200_000; i++) seed = seed * 31 + (seed >>> 7) % (i + 1);
        return seed;
    }

    static long compute(long seed, int depth) {
        return depth == 0 ? compute(seed) : compute(seed, depth - 1) + 1;
    }

    static void allocate() {
        for (int i = 0; i < 20_000; i++) sink = new byte[1024];
    }

    static void contend() {
        synchronized (monitor) {
            LockSupport.parkNanos(30_000_000);
        }
    }

    public static void main(String[] args) throws Exception {
        for (int round = 0; round < 4; round++) {
            Thread worker = new Thread(Workload::contend, "worker");
            worker.start();
            contend();
            worker.join();
            allocate();
            for (int i = 0; i < 40; i++) sink = compute(i) + compute(i, 100);
        }
    }
}
