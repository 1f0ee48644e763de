// Package ui serves the live page on loopback. It reaches a server only through the SDK, with the user's own credentials, and
// lends those to no other site and no other user of this machine.
//
// Its guards are these:
//   - Each run has a new secret. The page trades the secret for a key, which it keeps for that port alone. There are no cookies.
//   - On Linux the trade is refused unless the connection is root's, or that of the user who started the program, also through
//     sudo. Where the system does not say whose connection it is, the secret works once, and not after a refusal.
//   - A request must be addressed to localhost or a loopback address, and a call must come from the page's own origin.
//   - The page cannot be framed, and its content security policy allows only its own scripts.
//   - Text from nodes, hooks and configs is never markup, and its control and direction characters are spelt out.
//
// An approval or an undo names the step or revision that the user was shown, so that the server refuses it if that has changed.
//
// A map names its nodes once it shows 60 or fewer, and a long name loses the parts that it shares with others in its pool. A node
// is drawn as what matters most about it, but is counted and found under all that is true of it. Pools with a match for the search
// go first. A tab in the background rests, and catches up when it is shown. The page's tests run at desktop width and at 390 px.
package ui
