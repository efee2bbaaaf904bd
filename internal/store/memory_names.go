package store

import "slices"

// A nameTable gives, for each name, the ids of the runs that may hold it, oldest first.
type nameTable map[string][]string

func (t nameTable) take(name, id string) { t[name] = append(t[name], id) }

func (t nameTable) holder(name string) (string, error) {
	ids := t[name]
	if len(ids) == 0 {
		return "", ErrGone
	}
	return ids[len(ids)-1], nil
}

// release gives the name back to an older run only if this one never became a
// stream: a request that the handler refused must not hide the one that runs.
func (t nameTable) release(name, id string, opened bool) {
	at := slices.Index(t[name], id)
	switch {
	case at < 0:
		return
	case opened:
		t[name] = slices.Delete(t[name], 0, at+1)
	default:
		t[name] = slices.Delete(t[name], at, at+1)
	}
	if len(t[name]) == 0 {
		delete(t, name)
	}
}
