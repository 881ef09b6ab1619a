function parse(n) { let s = 0;
  for (let i = 0; i < n; i++) s += Math.sqrt(i);
  for (let i = 0; i < 2 * n; i++) s += Math.sin(i);
  return s; }
function render(n) { const a = []; for (let i = 0; i < n; i++) a.push({ i }); return a.map((x) => x.i).map((x) => x + 1).length; }
function main() { for (let i = 0; i < 8; i++) { parse(3e5); render(1e5); } }
main(); setTimeout(main, 50);
