import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Base64;
import java.util.Set;
import javax.security.auth.callback.Callback;
import javax.security.auth.callback.UnsupportedCallbackException;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerValidatorCallback;
import org.apache.kafka.common.security.oauthbearer.internals.secured.BasicOAuthBearerToken;
import org.apache.kafka.common.security.oauthbearer.internals.unsecured.OAuthBearerUnsecuredValidatorCallbackHandler;

/** Accepts an unsigned JWT that has not expired, and an MSK token that names one access key. */
public class TokenValidator extends OAuthBearerUnsecuredValidatorCallbackHandler {
    @Override
    public void handle(Callback[] callbacks) throws UnsupportedCallbackException {
        if (!(callbacks[0] instanceof OAuthBearerValidatorCallback callback) || callback.tokenValue().contains(".")) {
            super.handle(callbacks);
            return;
        }
        String url = new String(Base64.getUrlDecoder().decode(callback.tokenValue()), UTF_8);
        if (url.startsWith("https://kafka.eu-west-1.amazonaws.com/?") && url.contains("Credential=funneld-key%2F")) {
            long now = System.currentTimeMillis();
            callback.token(new BasicOAuthBearerToken(callback.tokenValue(), Set.of(), now + 900_000, "msk", now));
        } else {
            callback.error("invalid_token", null, null);
        }
    }
}
