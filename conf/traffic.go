package conf

// Traffic holds a pool's traffic settings.
type Traffic struct{}

func (p *placedPool) trafficFields() fields { return fields{} }

// checkTraffic makes the checks that involve more than one setting.
func (l *loader) checkTraffic(*placedPool) error { return nil }
