package wire

import "strings"

// trustPrefix and the id of a CA are offered in ALPN, beside h2, by a client that trusts that CA.
const trustPrefix = "lockstep-ca/"

// Trusting returns the ALPN protocols of a client that trusts some CAs.
func Trusting(ids ...string) []string {
	protocols := []string{"h2"}
	for _, id := range ids {
		protocols = append(protocols, trustPrefix+id)
	}
	return protocols
}

// Trusted returns the ids of the CAs that a client's ALPN protocols name.
func Trusted(protocols []string) (ids []string) {
	for _, protocol := range protocols {
		if id, found := strings.CutPrefix(protocol, trustPrefix); found {
			ids = append(ids, id)
		}
	}
	return ids
}
