package session

import (
	"bytes"
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/singleflight"
)

const (
	// generationBytes is half of what the cache may hold, and chunkCost what a chunk counts for beside its bytes.
	generationBytes = 16 << 20
	chunkCost       = 256
)

type chunkKey struct {
	digest string
	offset int64
}

// chunkCache reads a chunk once for all the nodes of a pool, which ask for it at about the same time. A blob's name is its
// content, so nothing here can go stale. A chunk that goes unused for a generation is dropped.
type chunkCache struct {
	read    func(ctx context.Context, digest string, offset int64) ([]byte, error)
	reading singleflight.Group

	mu         sync.Mutex
	young, old map[chunkKey][]byte
	youngBytes int
}

func (c *chunkCache) get(ctx context.Context, key chunkKey) ([]byte, error) {
	if data := c.lookUp(key); data != nil {
		return data, nil
	}
	read, err, _ := c.reading.Do(fmt.Sprint(key), func() (any, error) {
		// The others must not lose their sessions if this node hangs up. The store bounds the wait.
		data, err := c.read(context.WithoutCancel(ctx), key.digest, key.offset)
		if err == nil {
			data = bytes.Clone(data) // Part of a chunk would hold on to all of it.
			c.mu.Lock()
			defer c.mu.Unlock()
			c.keep(key, data)
		}
		return data, err
	})
	return read.([]byte), err
}

func (c *chunkCache) lookUp(key chunkKey) []byte {
	c.mu.Lock()
	defer c.mu.Unlock()
	data := c.young[key]
	if data == nil {
		if data = c.old[key]; data != nil {
			c.keep(key, data)
		}
	}
	return data
}

func (c *chunkCache) keep(key chunkKey, data []byte) {
	cost := len(data) + chunkCost
	if c.young == nil || c.youngBytes+cost > generationBytes {
		c.young, c.old, c.youngBytes = map[chunkKey][]byte{}, c.young, 0
	}
	c.young[key] = data
	c.youngBytes += cost
}
