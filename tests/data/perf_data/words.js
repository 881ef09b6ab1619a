function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
const words = Array.from({ length: 100000 }, (_, i) => String((i * 31) % 5003));
console.log(words.sort((a, b) => a.length - b.length).length + fibonacci(34));
