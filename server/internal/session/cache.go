package session

import (
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"golang.org/x/sync/singleflight"
)

// cache reads a value once for all the nodes of a pool, which ask for it at about the same time. Its keys are digests of
// contents, so nothing in it can go stale. Past its limit it drops what has gone unused the longest.
type cache[K comparable, V any] struct {
	read    func(context.Context, K) (V, error)
	size    func(V) int
	limit   int
	reading singleflight.Group

	mu     sync.Mutex
	values *simplelru.LRU[K, V]
	held   int
}

func newCache[K comparable, V any](limit int, size func(V) int, read func(context.Context, K) (V, error)) *cache[K, V] {
	c := &cache[K, V]{read: read, size: size, limit: limit}
	c.values, _ = simplelru.NewLRU(math.MaxInt, func(_ K, value V) { c.held -= size(value) }) // Only a count below 1 is an error.
	return c
}

func (c *cache[K, V]) get(ctx context.Context, key K) (V, error) {
	c.mu.Lock()
	value, found := c.values.Get(key)
	c.mu.Unlock()
	if found {
		return value, nil
	}
	read, err, _ := c.reading.Do(fmt.Sprint(key), func() (any, error) {
		// The others must not lose their sessions if this node hangs up. The store bounds the wait.
		value, err := c.read(context.WithoutCancel(ctx), key)
		if err == nil {
			c.keep(key, value)
		}
		return value, err
	})
	return read.(V), err
}

func (c *cache[K, V]) keep(key K, value V) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.values.Remove(key)
	for c.held += c.size(value); c.held > c.limit && c.values.Len() > 0; {
		c.values.RemoveOldest()
	}
	c.values.Add(key, value)
}
