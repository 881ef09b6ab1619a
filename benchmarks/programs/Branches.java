/** Five busy threads with thousands of distinct stacks. The argument is the number of seconds. */
public class Branches {
    static volatile long sink;

    static long descend(int depth, long state) {
        if (depth == 0) {
            for (int i = 1; i < 3000; i++) state = state * 31 + (state >>> 7) % i;
            return state;
        }
        if ((state >>> depth & 1) == 0) return descend(depth - 1, state) + 1;
        return descend(depth - 1, state) + 2;
    }

    public static void main(String[] args) throws InterruptedException {
        for (int index = 0; index < 5; index++) {
            Thread thread = new Thread(() -> {
                var random = new java.util.Random();
                while (true) sink = descend(12, random.nextLong());
            });
            thread.setDaemon(true);
            thread.start();
        }
        Thread.sleep(1000L * Integer.parseInt(args[0]));
    }
}
