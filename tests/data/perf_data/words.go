package main

import (
	"fmt"
	"sort"
	"strconv"
)

func mix(value uint64) uint64 {
	value = (value ^ value>>33) * 0xff51afd7ed558ccd
	return value ^ value>>29
}

// This function has no stack frame, so frame pointers skip its caller.
//
//go:noinline
func sumHashes(count int) (sum uint64) {
	for i := 0; i < count; i++ {
		sum += mix(sum + uint64(i))
	}
	return sum
}

func main() {
	counts := map[string]int{}
	values := make([]uint64, 200000)
	for i := range values {
		values[i] = mix(uint64(i))
		counts[strconv.Itoa(i*31%5003)]++
	}
	sort.Slice(values, func(a, b int) bool { return values[a] < values[b] })
	fmt.Println(sumHashes(20000000), len(counts))
}
