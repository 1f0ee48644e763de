package timeline

// queue is a binary heap. container/heap would allocate for each of millions of items.
type queue[T Event | unread] struct {
	items  []T
	before func(a, b T) bool
}

func (q *queue[T]) empty() bool { return len(q.items) == 0 }

func (q *queue[T]) first() T { return q.items[0] }

func (q *queue[T]) push(item T) {
	q.items = append(q.items, item)
	for i := len(q.items) - 1; i > 0; {
		parent := (i - 1) / 2
		if !q.before(q.items[i], q.items[parent]) {
			return
		}
		q.items[i], q.items[parent] = q.items[parent], q.items[i]
		i = parent
	}
}

func (q *queue[T]) pop() T {
	first, last := q.items[0], len(q.items)-1
	q.items[0] = q.items[last]
	clear(q.items[last:])
	q.items = q.items[:last]
	for i := 0; ; {
		child := 2*i + 1
		if child+1 < last && q.before(q.items[child+1], q.items[child]) {
			child++
		}
		if child >= last || !q.before(q.items[child], q.items[i]) {
			return first
		}
		q.items[i], q.items[child] = q.items[child], q.items[i]
		i = child
	}
}
