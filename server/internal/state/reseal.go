package state

import (
	"google.golang.org/protobuf/proto"

	"github.com/lockstep-fleet/lockstep/server/internal/record"
	"github.com/lockstep-fleet/lockstep/store"
)

// Resealing is the change of a store of records to the key in a file.
func Resealing(newKeyFile string) store.Resealing {
	return store.Resealing{NewKeyFile: newKeyFile, Leases: serverPrefix, Convert: reseal}
}

// reseal leaves a value as it is if nothing in it opens with the old key.
func reseal(item store.Item, from, to store.Sealer) ([]byte, error) {
	value := item.Value
	if isSealed(value) {
		var stale bool
		if value, stale = opens(from, item.Key, value[1:]); !stale {
			return item.Value, nil
		}
	} else if item.Key != authorityKey {
		return value, nil
	}
	if item.Key == authorityKey { // The CA's key has a seal of its own, which was its only one in format 1.
		rec := &record.Authority{}
		if err := proto.Unmarshal(value, rec); err != nil {
			return nil, err
		}
		key, err := from.Unseal(authorityKey, rec.GetSealedKey())
		if err != nil {
			return nil, err
		}
		rec.SealedKey = to.Seal(authorityKey, key)
		if value, err = proto.Marshal(rec); err != nil {
			return nil, err
		}
	}
	return append([]byte{sealedMark}, to.Seal(item.Key, value)...), nil
}

func opens(s store.Sealer, label string, sealed []byte) (value []byte, ok bool) {
	value, err := s.Unseal(label, sealed)
	return value, err == nil
}
