const kept = [];
function leak() { for (let i = 0; i < 2000; i++) kept.push({ index: i, text: "item " + i }); }
function churn() { return new Array(1000).fill(2).length; }
for (let i = 0; i < 20; i++) { leak(); churn(); }
globalThis.kept = kept;
